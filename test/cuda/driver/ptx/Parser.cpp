#include "test/cuda/driver/ptx/Parser.h"

#include "test/cuda/driver/Fault.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace standin {
namespace {

bool isInWord(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' ||
         c == '%' || c == '.';
}

class Parser {
public:
  explicit Parser(std::string_view text) : rest(text) { next(); }

  Syntax module() {
    Syntax syntax;
    expect(".version");
    std::string_view version = next();
    if (version.size() != 3 || version[1] != '.')
      unexpected(version);
    syntax.version = (version[0] - '0') * 10 + version[2] - '0';
    expect(".target");
    if (!token.starts_with("sm_"))
      unexpected(token);
    syntax.isForHopper = token == "sm_90a";
    if (syntax.isForHopper && syntax.version < 83)
      fail(Result::InvalidPtx, "sm_90a is simulated only from .version 8.3 on");
    syntax.target = digits(next().substr(3, syntax.isForHopper ? 2 : 8), 10);
    expect(".address_size");
    expect("64");
    while (!token.empty()) {
      if (accept(".visible") || accept(".weak") || accept(".extern"))
        continue;
      if (token == ".entry" || token == ".func") {
        if (Function parsed = function(); !parsed.body.empty())
          syntax.functions.push_back(std::move(parsed));
      } else if (token == ".global" || token == ".const" ||
                 token == ".shared") {
        syntax.variables.push_back(variable());
        expect(";");
      } else {
        unexpected(token);
      }
    }
    return syntax;
  }

private:
  void skip(size_t count) {
    count = std::min(count, rest.size());
    line += std::count(rest.begin(), rest.begin() + count, '\n');
    rest.remove_prefix(count);
  }

  /// Returns the current token, and reads the one after it.
  std::string_view next() {
    skip(rest.find_first_not_of(" \t\r\n"));
    while (rest.starts_with("//")) {
      skip(rest.find('\n'));
      skip(rest.find_first_not_of(" \t\r\n"));
    }
    size_t size = 0;
    // A modifier such as `shared::cta` is part of its opcode.
    while (size < rest.size() &&
           (isInWord(rest[size]) || rest.substr(size).starts_with("::")))
      size += rest[size] == ':' ? 2 : 1;
    if (rest.starts_with('"'))
      size = rest.find('"', 1) + 1;
    std::string_view previous = token;
    token = rest.substr(0, std::max<size_t>(size, 1));
    rest.remove_prefix(token.size());
    return previous;
  }

  [[noreturn]] void unexpected(std::string_view found) const {
    fail(Result::InvalidPtx, "line {}: unexpected '{}'", line, found);
  }

  bool accept(std::string_view wanted) {
    if (token != wanted)
      return false;
    next();
    return true;
  }

  void expect(std::string_view wanted) {
    if (!accept(wanted))
      unexpected(token);
  }

  std::string_view word() {
    if (token.empty() || !isInWord(token[0]))
      unexpected(token);
    return next();
  }

  /// A name that is being declared. ptxas refuses a dot in it.
  std::string_view newName() {
    if (token.find('.') != std::string_view::npos)
      unexpected(token);
    return word();
  }

  uint64_t digits(std::string_view text, int base) const {
    uint64_t value = 0;
    const char *begin = std::to_address(text.begin());
    auto [end, error] =
        std::from_chars(begin, begin + text.size(), value, base);
    if (error != std::errc() || end != begin + text.size())
      unexpected(text);
    return value;
  }

  uint64_t number() {
    if (accept("-"))
      return -number();
    std::string_view text = word();
    if (text.ends_with('U'))
      text.remove_suffix(1);
    // A float is written as its bits, after 0f or 0d.
    if (text.size() > 2 && text[0] == '0' && std::isalpha(text[1]))
      return digits(text.substr(2), 16);
    return digits(text, 10);
  }

  Variable variable() {
    Variable result{.space = word().substr(1)};
    bool isPointer = false;
    while (token.starts_with('.')) {
      std::string_view attribute = next();
      if (attribute == ".align") {
        uint64_t alignment = number();
        if (!isPointer)
          result.alignment = alignment;
      } else if (attribute == ".ptr" || attribute == ".global") {
        isPointer = true;
      } else if (attribute != ".pred") {
        result.elementBytes = digits(attribute.substr(2), 10) / 8;
      }
    }
    result.alignment = std::max(result.alignment, result.elementBytes);
    return declarator(std::move(result));
  }

  /// Adds the name and what follows it to a variable that has its type.
  Variable declarator(Variable result) {
    result.name = newName();
    if (accept("<")) {
      result.registers = number();
      expect(">");
    } else if (accept("[")) {
      result.elements = token == "]" ? 0 : number();
      expect("]");
    }
    if (accept("=")) {
      bool isList = accept("{");
      do
        result.initializer.push_back(number());
      while (isList && accept(","));
      if (isList)
        expect("}");
      if (result.initializer.size() > result.elements)
        unexpected("initializer");
    }
    return result;
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> result;
    if (!accept("(") || accept(")"))
      return result;
    do
      result.push_back(variable());
    while (accept(","));
    expect(")");
    return result;
  }

  uint64_t threadCount() {
    uint64_t count = number();
    while (accept(","))
      count *= number();
    return count;
  }

  Function function() {
    Function result{.isEntry = next() == ".entry"};
    result.results = parameters();
    result.name = newName();
    result.parameters = parameters();
    while (token.starts_with('.')) {
      result.limitsThreads |= token == ".maxntid" || token == ".reqntid";
      if (accept(".maxntid"))
        result.maxThreads = threadCount();
      else if (accept(".reqntid"))
        result.maxThreads = result.requiredThreads = threadCount();
      else if (accept(".minnctapersm"))
        result.minBlocks = number();
      else if (accept(".maxnreg"))
        result.maxRegisters = number();
      else
        expect(".noreturn");
    }
    if (accept(";"))
      return result;
    if (token != "{")
      unexpected(token);
    int depth = 0;
    do {
      Statement::Kind kind = result.body.emplace_back(statement()).kind;
      depth += (kind == Statement::Open) - (kind == Statement::Close);
    } while (depth > 0);
    return result;
  }

  std::vector<Operand> operandsUntil(std::string_view end) {
    std::vector<Operand> result;
    if (accept(end))
      return result;
    do
      result.push_back(operand());
    while (accept(","));
    expect(end);
    return result;
  }

  Operand operand() {
    if (accept("{"))
      return {.kind = Operand::List, .items = operandsUntil("}")};
    if (accept("("))
      return {.kind = Operand::List, .items = operandsUntil(")")};
    if (accept("[")) {
      Operand address = operand();
      address.kind = Operand::Address;
      if (accept(",")) {
        expect("{");
        address.items = operandsUntil("}");
      }
      expect("]");
      return address;
    }
    if (token == "-" || (!token.empty() && std::isdigit(token[0])))
      return {.kind = Operand::Number, .value = number()};
    Operand result;
    result.isNegated = accept("!");
    result.name = word();
    if (accept("+"))
      result.value = number();
    if (accept("|"))
      return {.kind = Operand::List, .items = {result, operand()}};
    return result;
  }

  Statement statement() {
    Statement result{.line = line};
    if (accept("{")) {
      result.kind = Statement::Open;
    } else if (accept("}")) {
      result.kind = Statement::Close;
    } else if (accept(".pragma")) {
      result.kind = Statement::Pragma;
      result.text = next();
      expect(";");
    } else if (token.starts_with('.')) {
      result.kind = Statement::Declaration;
      result.variables = {variable()};
      while (accept(",")) {
        const Variable &first = result.variables[0];
        result.variables.push_back(
            declarator({.space = first.space,
                        .elementBytes = first.elementBytes,
                        .alignment = first.alignment}));
      }
      expect(";");
    } else {
      if (accept("@"))
        result.guard = operand();
      result.text = word();
      if (accept(":"))
        result.kind =
            accept(".branchtargets") ? Statement::Targets : Statement::Label;
      if (result.kind != Statement::Label)
        result.operands = operandsUntil(";");
    }
    return result;
  }

  std::string_view rest, token;
  int line = 1;
};

} // namespace

Syntax parse(std::string_view text) { return Parser(text).module(); }

} // namespace standin
