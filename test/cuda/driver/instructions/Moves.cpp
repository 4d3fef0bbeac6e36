// Instructions that copy bits between registers.
#include "test/cuda/driver/instructions/Instructions.h"
#include "test/cuda/driver/instructions/Lanewise.h"
#include "test/cuda/driver/machine/AddressSpaces.h"

namespace standin {
namespace {

/// `mov d, {a, b}` puts a in the low bits.
template <typename Whole, typename Part>
void pack(Builder &builder, const Operand &whole,
          std::span<const Operand> parts) {
  Register above = builder.constant(0, sizeof(Whole));
  for (size_t i = parts.size(); i-- > 0;) {
    Register next = i ? builder.newRegister(sizeof(Whole))
                      : builder.result(whole, sizeof(Whole));
    emitLanewise(
        builder, next, {above, builder.source(parts[i], sizeof(Part))},
        [](Whole high, Part low) { return high << bitsOf<Part> | low; });
    above = next;
  }
}

template <typename Whole, typename Part>
void unpack(Builder &builder, const Operand &whole,
            std::span<const Operand> parts) {
  for (size_t i = 0; i < parts.size(); ++i)
    emitLanewise(
        builder, builder.result(parts[i], sizeof(Part)),
        {builder.source(whole, sizeof(Whole)),
         builder.constant(i * bitsOf<Part>, 4)},
        [](Whole value, uint32_t shift) -> Part { return value >> shift; });
}

void decodeMov(Builder &builder) {
  Type type = builder.takeType();
  std::span<const Operand> operands = builder.operands(2);
  bool packs = operands[1].kind == Operand::List;
  if (packs || operands[0].kind == Operand::List) {
    std::span<const Operand> parts = operands[packs].items;
    auto emit = [&]<typename Whole, typename Part>(Whole, Part) {
      (packs ? pack<Whole, Part>
             : unpack<Whole, Part>)(builder, operands[!packs], parts);
    };
    if (type.bytes == 4 && parts.size() == 2)
      emit(uint32_t(), uint16_t());
    else if (type.bytes == 8 && parts.size() == 2)
      emit(uint64_t(), uint32_t());
    else if (type.bytes == 8 && parts.size() == 4)
      emit(uint64_t(), uint16_t());
    else
      builder.refuse();
  } else if (type.kind == Type::Predicate) {
    emitLanewise(builder, [](bool a) { return a; });
  } else {
    withUnsigned(builder, type.bytes, [&]<typename T>(T) {
      emitLanewise(builder, [](T a) { return a; });
    });
  }
}

void decodeAddressConversion(Builder &builder) {
  bool isFromGeneric = builder.take("to");
  std::string_view space =
      builder.takeOneOf({"global", "const", "shared", "local"});
  // A block is a cluster of its own, so both have the same shared memory.
  if (space.empty() && builder.take("shared::cluster")) {
    builder.requireHopper();
    space = "shared";
  }
  if (space.empty() || !builder.take("u64"))
    builder.refuse();
  uint64_t window = space == "shared"  ? sharedWindow
                    : space == "local" ? localWindow
                                       : 0;
  std::span<const Operand> operands = builder.operands(2);
  emitLanewise(
      builder, builder.result(operands[0], 8),
      {builder.source(operands[1], 8),
       builder.constant(isFromGeneric ? -window : window, 8)},
      [](uint64_t address, uint64_t shift) { return address + shift; });
}

} // namespace

bool decodeMove(Builder &builder) {
  if (builder.name() == "mov")
    decodeMov(builder);
  else if (builder.name() == "cvta")
    decodeAddressConversion(builder);
  else if (builder.name() == "selp")
    withUnsigned(builder, builder.takeType().bytes, [&]<typename T>(T) {
      emitLanewise(builder, [](T a, T b, bool first) { return first ? a : b; });
    });
  else
    return false;
  return true;
}

} // namespace standin
