// mc2-reference TYPE M K N LEAF FOLDER
//
// For lit tests: writes x, w, bias and residual as .npy files of f32, and
// prints the line that mc2-run must print for their matmul with that leaf.
#include "test/reference/Reference.h"

#include <filesystem>
#include <fstream>
#include <iostream>

using namespace reference;

static void save(const std::filesystem::path &path, const Matrix &matrix,
                 bool asVector = false) {
  std::string rows = asVector ? "" : std::to_string(matrix.rows) + ", ";
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (" +
                       rows + std::to_string(matrix.columns) + ",)}";
  header.resize(117, ' ');
  std::ofstream out(path, std::ios::binary);
  out << "\x93NUMPY\1" << '\0' << '\x76' << '\0' << header << '\n';
  out.write(reinterpret_cast<const char *>(matrix.values.data()),
            matrix.values.size() * sizeof(float));
}

int main(int argc, char **argv) try {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string &name = arguments.at(0);
  Type type = name == "bf16"  ? Type::BF16
              : name == "f16" ? Type::F16
                              : Type::F32;
  auto number = [&](size_t index) { return std::stoll(arguments.at(index)); };
  std::filesystem::path folder = arguments.at(5);

  Problem problem = sampleProblem(type, number(1), number(2), number(3));
  problem.bias = sample(3, type, 1, number(3));
  problem = exposeRounding(problem);
  std::filesystem::create_directories(folder);
  save(folder / "x.npy", problem.x);
  save(folder / "w.npy", problem.w);
  save(folder / "bias.npy", problem.bias.value_or(Matrix()), /*asVector=*/true);
  save(folder / "residual.npy", problem.residual.value_or(Matrix()));
  std::cout << "y: " << number(1) << 'x' << number(3) << ' ' << name
            << ", digest " << digest(matmul(problem, number(4))) << '\n';
  return 0;
} catch (const std::exception &error) {
  std::cerr << "usage: mc2-reference TYPE M K N LEAF FOLDER: " << error.what()
            << '\n';
  return 2;
}
