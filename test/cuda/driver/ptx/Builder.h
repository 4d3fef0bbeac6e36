// What the decoder of an instruction works with: the modifiers and operands of
// its statement, and the kernel to which it adds instructions.
#ifndef MC2_TEST_CUDA_DRIVER_PTX_BUILDER_H
#define MC2_TEST_CUDA_DRIVER_PTX_BUILDER_H

#include "test/cuda/driver/machine/Kernel.h"
#include "test/cuda/driver/ptx/Parser.h"

#include <map>
#include <optional>
#include <span>
#include <unordered_map>

namespace standin {

struct Type {
  enum Kind { Bits, Unsigned, Signed, Float, BrainFloat, Predicate } kind;
  unsigned bytes;

  bool isInteger() const { return kind <= Signed; }
  bool operator==(const Type &) const = default;
};

struct Symbol {
  enum Kind { InRegister, Registers, InMemory, KernelParameter } kind;
  /// A register, a count of them, or an address in the variable's own space.
  uint64_t value;
  unsigned width = 0;
};
using Scope = std::unordered_map<std::string_view, Symbol>;

class Builder {
public:
  void begin(const Statement &next);
  /// Refuses the statement if it has a modifier that nothing has taken.
  void end() const;
  [[noreturn]] void
  refuse(std::string_view reason = "unknown instruction") const;

  /// The opcode without its modifiers.
  std::string_view name() const { return opcode; }
  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  /// Takes the first of the modifiers that is there, or returns nothing.
  std::string_view takeOneOf(std::initializer_list<std::string_view> choices);
  /// Takes all modifiers if the statement has exactly that opcode.
  bool takeWhole(std::string_view text);
  Type takeType();
  /// The type that ends the opcode, if one does.
  std::optional<Type> lastType() const;

  std::span<const Operand> operands() const { return statement->operands; }
  /// The operands, of which there must be `count`.
  std::span<const Operand> operands(size_t count) const;
  Symbol lookUp(std::string_view symbol);
  /// The width of a register, or `otherwise` for any other operand.
  unsigned widthOf(const Operand &operand, unsigned otherwise);
  /// A width is the bytes of a lane's value, and 0 for a predicate.
  Register source(const Operand &operand, unsigned width);
  Register result(const Operand &operand, unsigned width);
  Register constant(uint64_t value, unsigned width);
  Register preset(Preset::Kind kind, unsigned width, uint64_t value = 0);
  Register newRegister(unsigned width);

  /// Adds an instruction with the statement's guard.
  Instruction &emit(Handler run, const std::vector<Register> &results,
                    const std::vector<Register> &sources);
  Instruction &emit(Flow flow, const std::vector<Register> &sources = {});
  /// Returns the value for an instruction's `list`.
  uint32_t addList(std::vector<Register> registers);

  /// Refuses the statement unless the module is for sm_90a.
  void requireHopper() const;
  /// The same for a statement that needs the threads' clocks.
  void useAsyncFeature();

  Kernel kernel;
  bool isForHopper = false;
  std::vector<unsigned> widths;
  std::vector<Scope> scopes;
  /// A pragma sets this for the next load.
  uint16_t usedBytes = 0xFFFF;

private:
  std::optional<Register> specialRegister(std::string_view symbol);

  const Statement *statement = nullptr;
  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::map<std::tuple<Preset::Kind, unsigned, uint64_t>, Register> presets;
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_PTX_BUILDER_H
