#include "test/cuda/driver/ptx/Decoder.h"

#include "test/cuda/driver/Fault.h"
#include "test/cuda/driver/instructions/Instructions.h"
#include "test/cuda/driver/ptx/Registers.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace standin {
namespace {

/// Appends the variable to a space of `size` bytes, and returns its symbol.
Symbol append(const Variable &variable, uint64_t &size) {
  uint64_t address = (size + variable.alignment - 1) & -variable.alignment;
  size = address + variable.bytes();
  return {Symbol::InMemory, address};
}

/// The registers with which ptxas lets a thread start, if the entry fixes them.
unsigned threadRegistersOf(const Function &entry) {
  if (entry.maxRegisters || !entry.limitsThreads || !entry.minBlocks)
    return entry.maxRegisters;
  uint64_t warps = (entry.maxThreads + warpSize - 1) / warpSize;
  uint64_t threads = std::max<uint64_t>(warps, 1) * warpSize * entry.minBlocks;
  return std::min<uint64_t>(65536 / threads / 8 * 8, 256);
}

/// One inlined copy of a function. A return is a branch to the empty label.
struct Frame {
  bool isEntry;
  /// A label is known only within its braces, since inline assembly repeats it.
  /// Braces are numbered as they open, and `parents` has those around each.
  unsigned braces = 0;
  std::vector<unsigned> parents = {0};
  std::map<std::pair<unsigned, std::string_view>, uint32_t> labels;
  std::unordered_map<std::string_view, const Statement *> tables;
  struct Branch {
    uint32_t pc;
    unsigned braces;
    std::string_view target; ///< A label or a table.
  };
  std::vector<Branch> branches;
};

class Decoder {
public:
  explicit Decoder(const Syntax &syntax) : syntax(syntax) {}

  Kernel decodeEntry(const Function &entry, const Scope &globals) {
    kernel.name = entry.name;
    kernel.maxThreads = entry.maxThreads;
    kernel.requiredThreads = entry.requiredThreads;
    kernel.threadRegisters = threadRegistersOf(entry);
    builder.isForHopper = syntax.isForHopper;
    builder.scopes = {globals};
    layOutSharedMemory();
    Scope parameters;
    for (const Variable &parameter : entry.parameters) {
      if (parameter.bytes() > 8)
        fail(Result::InvalidPtx, "{} has more than 8 bytes", parameter.name);
      parameters[parameter.name] = {
          Symbol::KernelParameter,
          builder.preset(Preset::Parameter, 8, kernel.parameterBytes.size()),
          unsigned(parameter.bytes())};
      kernel.parameterBytes.push_back(parameter.bytes());
    }
    decodeBody(entry, std::move(parameters));
    kernel.code.push_back({.line = entry.body.back().line, .flow = Flow::Exit});
    placeRegisters(kernel, builder.widths);
    return std::move(kernel);
  }

private:
  void layOutSharedMemory() {
    std::vector<const Variable *> variables;
    variables.reserve(syntax.variables.size());
    for (const Variable &variable : syntax.variables)
      variables.push_back(&variable);
    for (const Function &function : syntax.functions)
      for (const Statement &statement : function.body)
        for (const Variable &variable : statement.variables)
          variables.push_back(&variable);
    std::erase_if(variables,
                  [](auto *variable) { return variable->space != "shared"; });

    // Hopper keeps the first kilobyte, so an offset is not an address there.
    kernel.sharedStart = syntax.isForHopper ? 1024 : 0;
    uint64_t end = kernel.sharedStart;
    Variable dynamic;
    for (const Variable *variable : variables)
      if (variable->elements)
        builder.scopes[0][variable->name] = append(*variable, end);
      else
        dynamic.alignment = std::max(dynamic.alignment, variable->alignment);
    kernel.staticSharedBytes = end - kernel.sharedStart;
    kernel.dynamicSharedOffset = end;
    Symbol start = append(dynamic, kernel.dynamicSharedOffset);
    for (const Variable *variable : variables)
      if (!variable->elements)
        builder.scopes[0][variable->name] = start;
  }

  void declare(const Variable &variable) {
    Scope &scope = builder.scopes.back();
    unsigned width = variable.elementBytes;
    if (variable.space == "reg" && variable.registers)
      scope[variable.name] = {Symbol::Registers, variable.registers, width};
    else if (variable.space == "reg")
      scope[variable.name] = {Symbol::InRegister, builder.newRegister(width),
                              width};
    else if (variable.space == "local" || variable.space == "param")
      scope[variable.name] = append(variable, kernel.localBytes);
    else if (variable.space != "shared")
      builder.refuse(fmt::format("unknown directive .{}", variable.space));
  }

  void decodeBody(const Function &function, Scope parameters) {
    builder.scopes.push_back(std::move(parameters));
    Frame frame{function.isEntry};
    for (const Statement &statement : function.body) {
      builder.begin(statement);
      switch (statement.kind) {
      case Statement::Open:
        builder.scopes.emplace_back();
        frame.parents.push_back(frame.braces);
        frame.braces = frame.parents.size() - 1;
        break;
      case Statement::Close:
        frame.braces = frame.parents[frame.braces];
        builder.scopes.pop_back();
        break;
      case Statement::Declaration:
        for (const Variable &variable : statement.variables)
          declare(variable);
        break;
      case Statement::Label:
        frame.labels[{frame.braces, statement.text}] = kernel.code.size();
        break;
      case Statement::Targets:
        frame.tables[statement.text] = &statement;
        break;
      case Statement::Pragma:
        if (std::string_view start = "\"used_bytes_mask ";
            statement.text.starts_with(start))
          builder.usedBytes =
              std::strtoul(&statement.text[start.size()], nullptr, 0);
        break;
      case Statement::Operation:
        decodeOperation(statement, frame);
        builder.usedBytes = 0xFFFF;
        break;
      }
    }
    frame.labels[{0, ""}] = kernel.code.size();
    resolveBranches(frame);
    builder.scopes.pop_back();
  }

  void resolveBranches(const Frame &frame) {
    auto require = [&](bool isDeclared, std::string_view label) {
      if (!isDeclared)
        fail(Result::InvalidPtx, "kernel {} has no label {}", kernel.name,
             label);
    };
    auto find = [&](unsigned braces, std::string_view label) {
      for (; !frame.labels.contains({braces, label});
           braces = frame.parents[braces])
        require(braces > 0, label);
      return frame.labels.at({braces, label});
    };
    for (auto [pc, braces, label] : frame.branches) {
      Instruction &branch = kernel.code[pc];
      if (branch.flow == Flow::Branch) {
        branch.immediate = find(braces, label);
        continue;
      }
      branch.immediate = kernel.branchTables.size();
      std::vector<uint32_t> &table = kernel.branchTables.emplace_back();
      require(frame.tables.contains(label), label);
      for (const Operand &target : frame.tables.at(label)->operands)
        table.push_back(find(braces, target.name));
    }
  }

  void decodeOperation(const Statement &statement, Frame &frame) {
    std::string_view name = builder.name();
    if (name == "bra" || name == "brx" || name == "ret" || name == "call")
      builder.take("uni");
    if (name == "exit" || (name == "ret" && frame.isEntry)) {
      builder.emit(Flow::Exit);
    } else if (name == "ret" || name == "bra") {
      frame.branches.push_back(
          {uint32_t(kernel.code.size()), frame.braces,
           name == "ret" ? "" : builder.operands(1)[0].name});
      builder.emit(Flow::Branch);
    } else if (name == "brx" && builder.take("idx")) {
      frame.branches.push_back({uint32_t(kernel.code.size()), frame.braces,
                                builder.operands(2)[1].name});
      builder.emit(Flow::IndexedBranch,
                   {builder.source(builder.operands()[0], 4)});
    } else if (name == "call" && statement.guard.name.empty()) {
      builder.end();
      return inlineCall();
    } else {
      decodeInstruction(builder);
    }
    builder.end();
  }

  /// The callee's parameters and results are other names of the caller's
  /// `.param` variables, which are in local memory.
  void inlineCall() {
    std::span<const Operand> rest = builder.operands();
    auto takeList = [&]() -> std::span<const Operand> {
      if (rest.empty() || rest[0].kind != Operand::List)
        return {};
      return std::exchange(rest, rest.subspan(1))[0].items;
    };
    std::span<const Operand> results = takeList();
    auto callee = std::ranges::find(
        syntax.functions, rest.empty() ? "" : rest[0].name, &Function::name);
    if (callee == syntax.functions.end())
      builder.refuse("the function is not in the module");
    if (builder.scopes.size() > 64)
      builder.refuse("the function is recursive");
    rest = rest.subspan(1);

    Scope parameters;
    auto bind = [&](const std::vector<Variable> &formal,
                    std::span<const Operand> actual) {
      if (formal.size() != actual.size())
        builder.refuse("the function has other parameters");
      for (size_t i = 0; i < formal.size(); ++i)
        parameters[formal[i].name] = builder.lookUp(actual[i].name);
    };
    bind(callee->results, results);
    bind(callee->parameters, takeList());
    decodeBody(*callee, std::move(parameters));
  }

  const Syntax &syntax;
  Builder builder;
  Kernel &kernel = builder.kernel;
};

} // namespace

Kernel decode(const Syntax &syntax, const Function &entry,
              const Scope &globals) {
  return Decoder(syntax).decodeEntry(entry, globals);
}

} // namespace standin
