#include "runtime/compat/operators/Call.h"

#include "runtime/support/Text.h"

#include <algorithm>
#include <fmt/format.h>

namespace mc2::cann {

using namespace runtime;

bool isAmong(aclDataType type, const Types &types) {
  return std::ranges::count(types, type) != 0;
}

void Call::add(std::string name, Value value) {
  arguments.emplace_back(std::move(name), std::move(value));
}

/// `given` may have underscores between its words.
static bool isSpellingOf(std::string_view given, std::string_view name) {
  for (char letter : given)
    if (!name.empty() && std::tolower(letter) == std::tolower(name.front()))
      name.remove_prefix(1);
    else if (letter != '_')
      return false;
  return name.empty();
}

const std::pair<std::string, Call::Value> *
Call::find(std::string_view name) const {
  for (const auto &argument : arguments)
    if (isSpellingOf(argument.first, name))
      return &argument;
  return nullptr;
}

bool Call::has(std::string_view name) const {
  const auto *argument = find(name);
  return argument && !std::holds_alternative<std::monostate>(argument->second);
}

std::string_view Call::either(std::string_view name,
                              std::string_view other) const {
  return find(other) ? other : name;
}

std::string Call::spell(std::string_view name) const {
  const auto *argument = find(name);
  return argument ? argument->first : std::string(name);
}

template <typename T>
const T &Call::get(std::string_view name) const {
  if (!has(name))
    throw MissingArgument(spell(name) + " is needed, but was left out");
  const T *value = std::get_if<T>(&find(name)->second);
  if (!value)
    throw WrongElements(fmt::format("{} must be {}", spell(name),
                                    std::is_same_v<T, Tensor> ? "a tensor"
                                    : std::is_same_v<T, Shape>
                                        ? "a list of integers"
                                    : std::is_same_v<T, std::string> ? "a text"
                                    : std::is_same_v<T, int64_t> ? "an integer"
                                                                 : "a number"));
  return *value;
}

Tensor Call::tensor(std::string_view name, const Types &types) const {
  const auto &tensor = get<Tensor>(name);
  if (isAmong(tensor.type, types))
    return tensor;
  std::vector<std::string_view> names;
  for (aclDataType type : types)
    if (std::ranges::count(names, nameOf(type)) == 0)
      names.push_back(nameOf(type));
  throw WrongElements(fmt::format("{} is {}, but must be {}", spell(name),
                                  nameOf(tensor.type),
                                  fmt::join(names, " or ")));
}

void Call::refuseShape(std::string_view name, const Tensor &tensor,
                       std::string_view wanted) const {
  reject("{} has the shape {}, but must have {}", spell(name),
         describe(tensor.sizes), wanted);
}

Tensor Call::tensor(std::string_view name, const Types &types,
                    const Shape &shape) const {
  Tensor found = tensor(name, types);
  if (!std::ranges::equal(found.sizes, shape, [](int64_t size, int64_t wanted) {
        return wanted == any || size == wanted;
      }))
    refuseShape(name, found, describe(shape));
  return found;
}

Tensor Call::rows(std::string_view name, const Types &types, int64_t count,
                  int64_t columns) const {
  Tensor found = tensor(name, types);
  if (found.dims() < 2 || (count != any && found.rows() != count) ||
      (columns != any && found.size(-1) != columns))
    refuseShape(name, found,
                describe({count, columns}) +
                    ", or as many rows in several dimensions");
  return found;
}

Tensor Call::atLeast(std::string_view name, const Types &types,
                     int64_t length) const {
  Tensor found = tensor(name, types, {any});
  if (found.size(0) < length)
    refuseShape(name, found, fmt::format("at least {} elements", length));
  return found;
}

Tensor Call::optionalRow(std::string_view name, const Types &types,
                         int64_t columns) const {
  if (has(name) && tensor(name, types).dims() == 2)
    return tensor(name, types, {1, columns})[0];
  return optional(name, types, Shape{columns});
}

int64_t Call::integer(std::string_view name, int64_t least,
                      int64_t most) const {
  int64_t value = has(name) ? get<int64_t>(name) : least;
  if (value < least || value > most)
    reject("{} is {}, but must be from {} to {}", spell(name), value, least,
           most);
  return value;
}

double Call::real(std::string_view name, double otherwise) const {
  if (!has(name))
    return otherwise;
  const auto *whole = std::get_if<int64_t>(&find(name)->second);
  return whole ? static_cast<double>(*whole) : get<double>(name);
}

Shape Call::list(std::string_view name) const { return get<Shape>(name); }

void Call::require(std::string_view name, int64_t value) const {
  if (has(name) && get<int64_t>(name) != value)
    reject("{} is {}, but must be {}", spell(name), get<int64_t>(name), value);
}

void Call::require(std::string_view name, std::string_view value) const {
  if (has(name) && get<std::string>(name) != value)
    reject("{} is '{}', but must be '{}'", spell(name), get<std::string>(name),
           value);
}

void Call::require(std::string_view name, const Shape &value) const {
  if (has(name) && !list(name).empty() && list(name) != value)
    reject("{} is [{}], but must be [{}]", spell(name),
           fmt::join(list(name), ", "), fmt::join(value, ", "));
}

void Call::refuse(std::initializer_list<std::string_view> names,
                  std::string_view feature) const {
  for (std::string_view name : names)
    if (const int64_t *number =
            has(name) ? std::get_if<int64_t>(&find(name)->second) : nullptr;
        has(name) && (!number || *number != 0))
      fail(MC2_NOT_SUPPORTED, "{} asks for {}, which mc2 lacks", spell(name),
           feature);
}

Group Call::group(std::string_view name, std::string_view size,
                  std::string_view rank) {
  mc2_comm *comm =
      findGroup ? findGroup(get<std::string>(name)) : get<mc2_comm *>(name);
  comms.push_back(comm);
  Group group{comm, mc2_comm_rank(comm), mc2_comm_size(comm)};
  if (has(size) && get<int64_t>(size) != group.size)
    reject("{} is {}, but {} has {}", spell(size), get<int64_t>(size),
           spell(name), group.size);
  if (has(rank) && get<int64_t>(rank) != group.rank)
    reject("{} is {}, but this is rank {} of {}", spell(rank),
           get<int64_t>(rank), group.rank, spell(name));
  return group;
}

} // namespace mc2::cann
