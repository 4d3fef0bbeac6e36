// The syntax of a PTX module. All names are views of its text.
#ifndef MC2_TEST_CUDA_DRIVER_PTX_PARSER_H
#define MC2_TEST_CUDA_DRIVER_PTX_PARSER_H

#include <cstdint>
#include <string_view>
#include <vector>

namespace standin {

struct Operand {
  enum Kind { Name, Number, Address, List } kind = Name;
  std::string_view name; ///< Also the base of an address.
  uint64_t value = 0;    ///< The bits of a number, or the offset of an address.
  bool isNegated = false;
  /// `{a, b}`, `(a, b)` and `a|b` are all lists. The address `[map, {a, b}]`
  /// has its coordinates here.
  std::vector<Operand> items;
};

struct Variable {
  std::string_view space, name;
  /// An element of a predicate has no bytes, and an extern array no elements.
  uint64_t elementBytes = 0, elements = 1, alignment = 1;
  /// `%r<5>` declares five registers.
  uint64_t registers = 0;
  std::vector<uint64_t> initializer;

  uint64_t bytes() const { return elementBytes * elements; }
};

struct Statement {
  enum Kind { Operation, Label, Targets, Declaration, Pragma, Open, Close };
  Kind kind = Operation;
  int line = 0;
  std::string_view text; ///< The opcode, the label or the pragma's string.
  Operand guard;
  std::vector<Operand> operands;
  std::vector<Variable> variables;
};

struct Function {
  std::string_view name;
  bool isEntry = false;
  std::vector<Variable> results, parameters;
  uint64_t maxThreads = 1024, requiredThreads = 0;
  /// These are 0 unless the function has their directives.
  uint64_t maxRegisters = 0, minBlocks = 0;
  bool limitsThreads = false;
  std::vector<Statement> body;
};

struct Syntax {
  int version = 0;          ///< 78 for 7.8.
  int target = 0;           ///< 80 for sm_80.
  bool isForHopper = false; ///< The target is sm_90a.
  std::vector<Variable> variables;
  std::vector<Function> functions;
};

Syntax parse(std::string_view text);

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_PTX_PARSER_H
