#include "test/cuda/driver/ptx/Builder.h"

#include "test/cuda/driver/Fault.h"

#include <algorithm>
#include <cstdlib>

namespace standin {
namespace {

std::optional<Type> typeNamed(std::string_view name) {
  static const std::unordered_map<std::string_view, Type> types = {
      {"b8", {Type::Bits, 1}},       {"b16", {Type::Bits, 2}},
      {"b32", {Type::Bits, 4}},      {"b64", {Type::Bits, 8}},
      {"u8", {Type::Unsigned, 1}},   {"u16", {Type::Unsigned, 2}},
      {"u32", {Type::Unsigned, 4}},  {"u64", {Type::Unsigned, 8}},
      {"s8", {Type::Signed, 1}},     {"s16", {Type::Signed, 2}},
      {"s32", {Type::Signed, 4}},    {"s64", {Type::Signed, 8}},
      {"f16", {Type::Float, 2}},     {"f32", {Type::Float, 4}},
      {"f64", {Type::Float, 8}},     {"bf16", {Type::BrainFloat, 2}},
      {"pred", {Type::Predicate, 0}}};
  auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

} // namespace

void Builder::begin(const Statement &next) {
  statement = &next;
  modifiers.clear();
  opcode = next.text;
  for (size_t dot; (dot = opcode.rfind('.')) != std::string_view::npos;) {
    modifiers.insert(modifiers.begin(), opcode.substr(dot + 1));
    opcode = opcode.substr(0, dot);
  }
}

void Builder::end() const {
  if (!modifiers.empty())
    refuse();
}

void Builder::refuse(std::string_view reason) const {
  fail(Result::InvalidPtx, "kernel {}, line {}: {}: {}", kernel.name,
       statement->line, statement->text, reason);
}

bool Builder::has(std::string_view modifier) const {
  return std::ranges::find(modifiers, modifier) != modifiers.end();
}

bool Builder::take(std::string_view modifier) {
  return std::erase(modifiers, modifier) > 0;
}

std::string_view
Builder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (std::string_view choice : choices)
    if (take(choice))
      return choice;
  return {};
}

bool Builder::takeWhole(std::string_view text) {
  if (statement->text != text)
    return false;
  modifiers.clear();
  return true;
}

Type Builder::takeType() {
  for (auto modifier = modifiers.begin(); modifier != modifiers.end();
       ++modifier)
    if (std::optional<Type> type = typeNamed(*modifier)) {
      modifiers.erase(modifier);
      return *type;
    }
  refuse();
}

std::optional<Type> Builder::lastType() const {
  return modifiers.empty() ? std::nullopt : typeNamed(modifiers.back());
}

std::span<const Operand> Builder::operands(size_t count) const {
  if (statement->operands.size() != count)
    refuse(fmt::format("expected {} operands", count));
  return statement->operands;
}

std::optional<Register> Builder::specialRegister(std::string_view symbol) {
  static const std::unordered_map<std::string_view, Preset::Kind> kinds = {
      {"%tid.x", Preset::Thread},
      {"%laneid", Preset::Lane},
      {"%ntid.x", Preset::Threads},
      {"%ctaid.x", Preset::Block},
      {"%nctaid.x", Preset::Blocks}};
  auto found = kinds.find(symbol);
  if (found == kinds.end())
    return std::nullopt;
  return preset(found->second, 4);
}

Symbol Builder::lookUp(std::string_view symbol) {
  size_t digits = symbol.find_last_not_of("0123456789") + 1;
  for (size_t depth = scopes.size(); depth-- > 0;) {
    Scope &scope = scopes[depth];
    auto found = scope.find(symbol);
    if (found != scope.end() && found->second.kind != Symbol::Registers)
      return found->second;
    found = scope.find(symbol.substr(0, digits));
    if (found == scope.end() || found->second.kind != Symbol::Registers)
      continue;
    Symbol family = found->second;
    if (digits < symbol.size() &&
        std::strtoull(&symbol[digits], nullptr, 10) < family.value)
      return scope[symbol] = {Symbol::InRegister, newRegister(family.width),
                              family.width};
  }
  if (std::optional<Register> special = specialRegister(symbol))
    return {Symbol::InRegister, *special, 4};
  refuse(fmt::format("{} is not declared", symbol));
}

unsigned Builder::widthOf(const Operand &operand, unsigned otherwise) {
  if (operand.name.empty() || operand.name == "_")
    return otherwise;
  Symbol symbol = lookUp(operand.name);
  return symbol.kind == Symbol::InRegister ? symbol.width : otherwise;
}

Register Builder::source(const Operand &operand, unsigned width) {
  if (operand.kind == Operand::Number)
    return constant(operand.value, width);
  if (operand.kind == Operand::Name)
    if (Symbol symbol = lookUp(operand.name); symbol.kind == Symbol::InMemory)
      return constant(symbol.value + operand.value, width);
  return result(operand, width);
}

Register Builder::result(const Operand &operand, unsigned width) {
  if (operand.kind != Operand::Name || operand.isNegated || operand.value)
    refuse("expected a register");
  if (operand.name == "_")
    return newRegister(width);
  Symbol symbol = lookUp(operand.name);
  if (symbol.kind != Symbol::InRegister || symbol.width != width)
    refuse(fmt::format("{} has the wrong type", operand.name));
  return symbol.value;
}

Register Builder::constant(uint64_t value, unsigned width) {
  return preset(Preset::Constant, width, value);
}

Register Builder::preset(Preset::Kind kind, unsigned width, uint64_t value) {
  auto [entry, isNew] = presets.try_emplace({kind, width, value});
  if (isNew) {
    entry->second = newRegister(width);
    kernel.presets.push_back({kind, entry->second, width, value});
  }
  return entry->second;
}

Register Builder::newRegister(unsigned width) {
  if (width == 1 || width > 8)
    refuse(fmt::format("no register has {} bytes", width));
  widths.push_back(width);
  return widths.size() - 1;
}

Instruction &Builder::emit(Handler run, const std::vector<Register> &results,
                           const std::vector<Register> &sources) {
  Instruction instruction{.run = run, .line = statement->line};
  std::ranges::copy(
      sources, std::ranges::copy(results, instruction.operands.begin()).out);
  instruction.resultCount = results.size();
  instruction.operandCount = results.size() + sources.size();
  if (!statement->guard.name.empty()) {
    instruction.guard = result({.name = statement->guard.name}, 0);
    instruction.isGuarded = true;
    instruction.isGuardNegated = statement->guard.isNegated;
  }
  return kernel.code.emplace_back(instruction);
}

Instruction &Builder::emit(Flow flow, const std::vector<Register> &sources) {
  Instruction &instruction = emit(nullptr, {}, sources);
  instruction.flow = flow;
  return instruction;
}

uint32_t Builder::addList(std::vector<Register> registers) {
  kernel.lists.push_back(std::move(registers));
  return kernel.lists.size() - 1;
}

void Builder::requireHopper() const {
  if (!isForHopper)
    refuse("this is known only in a module for sm_90a");
}

void Builder::useAsyncFeature() {
  requireHopper();
  kernel.isAsynchronous = true;
}

} // namespace standin
