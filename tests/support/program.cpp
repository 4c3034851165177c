#include "tests/support/program.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/random.h"
#include "core/text.h"
#include "data/safetensors.h"

namespace dpdemo::test {
namespace {

namespace fs = std::filesystem;

void write_idx_file(const fs::path& path, const std::vector<int>& sizes, const std::string& values) {
  std::ofstream file(path, std::ios::binary);
  file.put(0).put(0).put(8).put(static_cast<char>(sizes.size()));
  for (int size : sizes) {
    for (int shift : {24, 16, 8, 0}) file.put(static_cast<char>(size >> shift));
  }
  file << values;
}

}  // namespace

Scratch::Scratch() {
  std::string name = (fs::temp_directory_path() / "dpdemo-test-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make a scratch folder");
  path_ = name;
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path Scratch::write(const std::string& name, const std::string& content) const {
  fs::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

Outcome run_dpdemo(const Scratch& scratch, const std::string& arguments, const std::string& environment) {
  const std::string command =
      fmt::format("cd '{0}' && XDG_CACHE_HOME='{0}/cache' {1} '{2}' {3} >stdout.txt 2>stderr.txt",
                  scratch.path().string(), environment, DPDEMO_PROGRAM, arguments);
  const int status = std::system(command.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(scratch.path() / "stdout.txt"),
          read_file(scratch.path() / "stderr.txt")};
}

std::string emulated_cuda() {
  const std::string module = DPDEMO_EMULATED_MODULE;
  return module.empty() ? "" : fmt::format("DPDEMO_CUDA_MODULE='{}'", module);
}

std::string source_path(const std::string& relative) {
  return (fs::path(DPDEMO_SOURCE_DIR) / relative).string();
}

std::string read_file(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

void write_idx(const fs::path& folder, int training, int test, int side, int classes) {
  fs::create_directories(folder);
  for (const auto& [prefix, count] : {std::pair{"train", training}, std::pair{"t10k", test}}) {
    if (count == 0) continue;
    std::string pixels;
    std::string labels;
    for (int image = 0; image < count; ++image) {
      const int label = image % classes;
      labels += static_cast<char>(label);
      for (int i = 0; i < side * side; ++i) {
        pixels += static_cast<char>(128 * label / classes + random_bits(count, pixels.size()) % 128);
      }
    }
    write_idx_file(folder / fmt::format("{}-images-idx3-ubyte", prefix), {count, side, side}, pixels);
    write_idx_file(folder / fmt::format("{}-labels-idx1-ubyte", prefix), {count}, labels);
  }
}

Trained train(const Scratch& scratch, const std::string& arguments, const std::string& environment) {
  const Outcome outcome = run_dpdemo(scratch, arguments + " --no-baseline --json", environment);
  if (outcome.exit_code != 0)
    throw std::runtime_error(fmt::format("dpdemo {} failed:\n{}", arguments, outcome.err));

  Trained trained{outcome.json()};
  const fs::path folder = scratch.path() / trained.summary["out"].get<std::string>();
  const std::vector<std::string> rows = split(read_file(folder / "metrics.csv"), '\n');
  for (size_t row = 1; row + 1 < rows.size(); ++row)
    trained.losses.push_back(std::stod(split(rows[row], ',').at(1)));
  const SafetensorsReader file(folder / "model.safetensors");
  for (const StoredTensor& tensor : file.tensors()) trained.weights[tensor.name] = file.read(tensor.name);
  return trained;
}

double logged(const std::string& what, double error) {
  fmt::print("seen: {} {:.1e}\n", what, error);
  return error;
}

double relative_distance(const Weights& a, const Weights& b, const Weights& start) {
  if (a.empty() || a.size() != b.size()) return NAN;
  std::vector<std::pair<double, double>> squares;  // apart and moved, for each tensor
  double all_moved = 0;
  for (const auto& [name, values] : a) {
    const std::vector<float>& other = b.at(name);
    const std::vector<float>& first = start.at(name);
    auto& [apart, moved] = squares.emplace_back();
    for (size_t i = 0; i < values.size(); ++i) {
      apart += std::pow(double{values[i]} - other.at(i), 2);
      moved += std::pow(double{other.at(i)} - first.at(i), 2);
    }
    if (std::isnan(apart + moved)) return NAN;
    all_moved += moved;
  }
  // A bias that a later batch norm cancels moves by rounding noise alone, so no tensor is taken to have moved
  // less than a ten-thousandth of the whole.
  double worst = 0;
  for (const auto& [apart, moved] : squares)
    worst = std::max(worst, apart / std::max(moved, 1e-8 * all_moved));
  return all_moved > 0 ? std::sqrt(worst) : NAN;
}

double scale_error(const Weights& a, const Weights& b, const Weights& start) {
  double along = 0;
  double moved = 0;
  for (const auto& [name, values] : a) {
    if (name.find("running_") != std::string::npos || name.starts_with("average.")) continue;
    const std::vector<float>& other = b.at(name);
    const std::vector<float>& first = start.at(name);
    for (size_t i = 0; i < values.size(); ++i) {
      along += (double{values[i]} - first.at(i)) * (double{other.at(i)} - first[i]);
      moved += std::pow(double{other[i]} - first[i], 2);
    }
  }
  return std::abs(along / moved - 1);
}

}  // namespace dpdemo::test
