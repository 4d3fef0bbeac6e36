// The headers that most sources of the runtime, the tools and their tests
// include. A source still lists what it uses.
#ifndef MC2_RUNTIME_PRECOMPILED_H
#define MC2_RUNTIME_PRECOMPILED_H

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fmt/format.h>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#endif // MC2_RUNTIME_PRECOMPILED_H
