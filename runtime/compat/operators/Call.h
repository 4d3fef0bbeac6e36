// The arguments of one call of an operator, by name. The versions of an
// operator in aclnn, and its forms in torch_npu, differ in which of them they
// have.
#ifndef MC2_RUNTIME_COMPAT_OPERATORS_CALL_H
#define MC2_RUNTIME_COMPAT_OPERATORS_CALL_H

#include "runtime/compat/operators/Tensor.h"
#include "runtime/support/Error.h"

#include <array>
#include <functional>
#include <variant>

namespace mc2::cann {

// aclnn has a status for the first, and Python an exception for the second.
struct MissingArgument : runtime::Error {
  explicit MissingArgument(const std::string &message)
      : Error(MC2_INVALID_ARGUMENT, message) {}
};
struct WrongElements : runtime::Error {
  explicit WrongElements(const std::string &message)
      : Error(MC2_INVALID_ARGUMENT, message) {}
};

/// The types that an argument may have, in the order in which messages name
/// them.
class Types {
public:
  constexpr Types(std::initializer_list<aclDataType> types) noexcept {
    for (aclDataType type : types)
      members[count++] = type;
  }
  constexpr Types operator+(const Types &others) const noexcept {
    Types both = *this;
    for (aclDataType type : others)
      both.members[both.count++] = type;
    return both;
  }
  constexpr const aclDataType *begin() const { return members.data(); }
  constexpr const aclDataType *end() const { return begin() + count; }

private:
  std::array<aclDataType, 16> members{};
  size_t count = 0;
};

inline constexpr Types floats{ACL_FLOAT16, ACL_BF16, ACL_FLOAT};
inline constexpr Types lowBits{ACL_INT8, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2};
inline constexpr Types wholeNumbers{ACL_INT32, ACL_INT64};
bool isAmong(aclDataType type, const Types &types);

/// In a shape that is asked for.
inline constexpr int64_t any = -1;

struct Group {
  mc2_comm *comm = nullptr;
  int64_t rank = 0, size = 1;
};

/// Names are in camel case. Case and underscores do not count, and messages
/// have the caller's spelling.
class Call {
public:
  using Value = std::variant<std::monostate, Tensor, int64_t, double,
                             std::string, Shape, mc2_comm *>;
  using FindGroup = std::function<mc2_comm *(const std::string &)>;

  explicit Call(FindGroup findGroup = nullptr)
      : findGroup(std::move(findGroup)) {}
  void add(std::string name, Value value);

  /// Whether it is there, and not null.
  bool has(std::string_view name) const;
  /// `name`, unless this form of the operator calls it `other`.
  std::string_view either(std::string_view name, std::string_view other) const;
  std::string spell(std::string_view name) const;

  Tensor tensor(std::string_view name, const Types &types) const;
  Tensor tensor(std::string_view name, const Types &types,
                const Shape &shape) const;
  template <typename... Rest>
  Tensor optional(std::string_view name, const Types &types,
                  const Rest &...rest) const {
    return has(name) ? tensor(name, types, rest...) : Tensor();
  }
  /// It has two dimensions or more, whose leading ones make up its rows.
  Tensor rows(std::string_view name, const Types &types, int64_t count,
              int64_t columns) const;
  Tensor optionalRows(std::string_view name, const Types &types, int64_t count,
                      int64_t columns) const {
    return has(name) ? rows(name, types, count, columns) : Tensor();
  }
  /// A vector, which may be longer.
  Tensor atLeast(std::string_view name, const Types &types,
                 int64_t length) const;
  /// A vector, or a matrix of one row.
  Tensor optionalRow(std::string_view name, const Types &types,
                     int64_t columns) const;

  /// It is `least` if it is left out.
  int64_t integer(std::string_view name, int64_t least = 0,
                  int64_t most = INT32_MAX) const;
  bool flag(std::string_view name) const { return integer(name, 0, 1) != 0; }
  double real(std::string_view name, double otherwise) const;
  Shape list(std::string_view name) const;

  /// These pass if it is left out.
  void require(std::string_view name, int64_t value) const;
  void require(std::string_view name, std::string_view value) const;
  void require(std::string_view name, const Shape &value) const;
  /// Fails if one is there and is not 0.
  void refuse(std::initializer_list<std::string_view> names,
              std::string_view feature) const;

  /// `size` and `rank` are the names of what the caller says of the group.
  Group group(std::string_view name, std::string_view size = "",
              std::string_view rank = "");
  /// Those that `group` has given.
  const std::vector<mc2_comm *> &communicators() const { return comms; }

  [[noreturn]] void refuseShape(std::string_view name, const Tensor &tensor,
                                std::string_view wanted) const;

private:
  const std::pair<std::string, Value> *find(std::string_view name) const;
  template <typename T>
  const T &get(std::string_view name) const;

  std::vector<std::pair<std::string, Value>> arguments;
  FindGroup findGroup;
  std::vector<mc2_comm *> comms;
};

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_OPERATORS_CALL_H
