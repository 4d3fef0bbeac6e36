// Loads, stores and atomics.
#include "test/cuda/driver/instructions/Instructions.h"
#include "test/cuda/driver/instructions/Lanewise.h"
#include "test/cuda/driver/machine/AddressSpaces.h"

namespace standin {
namespace {

template <Access Kind, unsigned Bytes>
Pointers resolve(Warp &warp, const Instruction &instruction, Mask mask) {
  Pointers pointers;
  const uint64_t *addresses =
      warp.lanes<uint64_t>(instruction.operands[instruction.resultCount]);
  warp.memory->resolve<Kind, Bytes>(warp, instruction, mask, addresses,
                                    pointers);
  return pointers;
}

/// Copies `Count` elements between memory and registers of the type `Value`.
template <Access Kind, typename Element, typename Value, unsigned Count>
void transfer(Warp &warp, const Instruction &instruction, Mask mask) {
  Pointers pointers =
      resolve<Kind, sizeof(Element) * Count>(warp, instruction, mask);
  std::array<Value *, Count> values;
  for (unsigned i = 0; i < Count; ++i)
    values[i] =
        warp.lanes<Value>(instruction.operands[i + (Kind == Access::Write)]);
  for (; mask; mask &= mask - 1) {
    unsigned lane = std::countr_zero(mask);
    auto *elements = reinterpret_cast<Element *>(pointers[lane]);
    for (unsigned i = 0; i < Count; ++i)
      if (Kind == Access::Write)
        elements[i] = Element(values[i][lane]);
      else
        values[i][lane] = Value(int64_t(elements[i]));
  }
}

template <Access Kind>
Handler transferFor(Builder &builder, Type type, unsigned width, size_t count) {
  Handler run = nullptr;
  auto choose = [&]<typename Element>(Element) {
    withUnsigned(builder, width, [&]<typename Value>(Value) {
      if constexpr (sizeof(Element) <= sizeof(Value)) {
        if (count == 1)
          run = transfer<Kind, Element, Value, 1>;
        else if (count == 2)
          run = transfer<Kind, Element, Value, 2>;
        else if constexpr (sizeof(Element) < 8)
          run = transfer<Kind, Element, Value, 4>;
      }
    });
  };
  if (type == Type{Type::Signed, 1})
    choose(int8_t(0));
  else if (type.bytes == 1)
    choose(uint8_t(0));
  else
    withInteger(builder, type.isInteger() ? type : Type{Type::Bits, type.bytes},
                choose);
  if (!run)
    builder.refuse();
  return run;
}

/// The parameters of calls are in local memory.
Space takeSpace(Builder &builder) {
  if (builder.take("global"))
    return builder.name() == "ld" && builder.take("nc") ? Space::ReadOnly
                                                        : Space::Global;
  if (builder.name() == "ld" && builder.take("const"))
    return Space::ReadOnly;
  if (builder.take("shared"))
    return Space::Shared;
  return builder.takeOneOf({"local", "param"}).empty() ? Space::Generic
                                                       : Space::Local;
}

Operand baseOf(Builder &builder, const Operand &address) {
  if (address.kind != Operand::Address || !address.items.empty())
    builder.refuse("expected an address");
  return {.kind = address.name.empty() ? Operand::Number : Operand::Name,
          .name = address.name};
}

/// Emits an access whose first source is the address.
void emitAccess(Builder &builder, Handler run, const Operand &address,
                const std::vector<Register> &results,
                std::vector<Register> sources) {
  Space space = takeSpace(builder);
  Operand base = baseOf(builder, address);
  // The access adds the offset itself, unless the sum must wrap at 32 bits.
  bool isNarrow = builder.widthOf(base, 8) == 4;
  int64_t offset = isNarrow ? 0 : address.value;
  sources.insert(sources.begin(), isNarrow ? emitAddress(builder, address)
                                           : builder.source(base, 8));
  Instruction &instruction = builder.emit(run, results, sources);
  instruction.space = space;
  instruction.immediate = offset;
  instruction.usedBytes = builder.usedBytes;
}

void loadKernelParameter(Builder &builder, Symbol parameter, uint64_t offset,
                         Type type, const std::vector<Register> &results) {
  if (!builder.take("param") || offset > 8 ||
      offset + type.bytes * results.size() > parameter.width)
    builder.refuse("this is not inside the parameter");
  for (Register result : results) {
    Register bits = parameter.value;
    if (offset) {
      bits = builder.newRegister(8);
      emitLanewise(builder, bits,
                   {Register(parameter.value), builder.constant(8 * offset, 4)},
                   [](uint64_t a, uint32_t shift) { return a >> shift; });
    }
    emitResize(builder, result, bits, type);
    offset += type.bytes;
  }
}

void decodeTransfer(Builder &builder, bool loads) {
  // These are hints to the caches, or to ptxas.
  builder.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile"});
  Type type = builder.takeType();
  size_t count = builder.take("v4") ? 4 : builder.take("v2") ? 2 : 1;
  const Operand &address = builder.operands(2)[loads],
                &data = builder.operands()[!loads];
  auto elements =
      data.kind == Operand::List ? std::span(data.items) : std::span(&data, 1);
  if (elements.size() != count)
    builder.refuse(count == 1 ? "expected one value"
                              : "the vector has another length");
  unsigned width = std::max(type.bytes, 2u);
  for (const Operand &element : elements)
    width = std::max(width, builder.widthOf(element, 0));
  std::vector<Register> values;
  for (const Operand &element : elements)
    values.push_back(loads ? builder.result(element, width)
                           : builder.source(element, width));

  if (!loads)
    return emitAccess(builder,
                      transferFor<Access::Write>(
                          builder, {Type::Bits, type.bytes}, width, count),
                      address, {}, values);
  if (!address.name.empty())
    if (Symbol base = builder.lookUp(address.name);
        base.kind == Symbol::KernelParameter)
      return loadKernelParameter(builder, base, address.value, type, values);
  emitAccess(builder, transferFor<Access::Read>(builder, type, width, count),
             address, values, {});
}

/// `Update` gives the new value from the old one and the operands.
template <typename T, typename Update>
void emitAtomic(Builder &builder, size_t operandCount, Update) {
  Handler run = [](Warp &warp, const Instruction &instruction, Mask mask) {
    Pointers pointers =
        resolve<Access::Atomic, sizeof(T)>(warp, instruction, mask);
    for (; mask; mask &= mask - 1) {
      unsigned lane = std::countr_zero(mask);
      T &value = *reinterpret_cast<T *>(pointers[lane]);
      T first = warp.lanes<T>(instruction.operands[2])[lane];
      T last = warp.lanes<T>(
          instruction.operands[instruction.operandCount - 1])[lane];
      warp.lanes<T>(instruction.operands[0])[lane] =
          std::exchange(value, Update()(value, first, last));
    }
  };
  std::span<const Operand> operands = builder.operands(operandCount);
  std::vector<Register> sources;
  for (const Operand &operand : operands.subspan(2))
    sources.push_back(builder.source(operand, sizeof(T)));
  emitAccess(builder, run, operands[1],
             {builder.result(operands[0], sizeof(T))}, sources);
}

template <typename T>
void decodeAtomic(Builder &builder) {
  if (builder.take("cas"))
    emitAtomic<T>(builder, 4, [](T old, T expected, T next) {
      return old == expected ? next : old;
    });
  else if (builder.take("exch"))
    emitAtomic<T>(builder, 3, [](T, T next, T) { return next; });
  else if (builder.take("add"))
    emitAtomic<T>(builder, 3, [](T old, T a, T) { return old + a; });
  else if (builder.take("min"))
    emitAtomic<T>(builder, 3, [](T old, T a, T) { return std::min(old, a); });
  else if (builder.take("max"))
    emitAtomic<T>(builder, 3, [](T old, T a, T) { return std::max(old, a); });
  else if (builder.take("or"))
    emitAtomic<T>(builder, 3, [](T old, T a, T) { return old | a; });
  else if (builder.take("and"))
    emitAtomic<T>(builder, 3, [](T old, T a, T) { return old & a; });
  else
    builder.refuse();
}

/// Neither fences nor atomics order anything for the race detector, so a kernel
/// that passes data through them is reported.
void takeOrdering(Builder &builder) {
  builder.takeOneOf({"relaxed", "acquire", "release", "acq_rel", "sc"});
  builder.takeOneOf({"cta", "gpu", "gl", "sys"});
}

} // namespace

Register emitAddress(Builder &builder, const Operand &address) {
  Operand base = baseOf(builder, address);
  Register sum = builder.newRegister(8);
  if (builder.widthOf(base, 8) == 4)
    emitLanewise(builder, sum,
                 {builder.source(base, 4), builder.constant(address.value, 4)},
                 [](uint32_t start, uint32_t shift) -> uint64_t {
                   return start + shift;
                 });
  else
    emitLanewise(builder, sum,
                 {builder.source(base, 8), builder.constant(address.value, 8)},
                 [](uint64_t start, uint64_t shift) { return start + shift; });
  return sum;
}

bool decodeMemory(Builder &builder) {
  std::string_view name = builder.name();
  if (name == "ld" || name == "st") {
    decodeTransfer(builder, name == "ld");
  } else if (name == "atom") {
    takeOrdering(builder);
    Type type = builder.takeType();
    if (!type.isInteger())
      builder.refuse("the order of arrival could change a bit");
    withInteger(builder, type, [&]<typename T>(T) {
      if constexpr (sizeof(T) == 2)
        builder.refuse();
      else
        decodeAtomic<T>(builder);
    });
  } else if (name == "fence" || name == "membar") {
    takeOrdering(builder);
  } else if (name == "prefetch") {
    takeSpace(builder);
    builder.takeOneOf({"L1", "L2"});
  } else {
    return false;
  }
  return true;
}

} // namespace standin
