#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

// Runs the built program as a user would.
namespace dpdemo::test {

// A fresh folder that is removed afterwards.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

struct Outcome {
  int exit_code = -1;
  std::string out;
  std::string err;

  nlohmann::json json() const { return nlohmann::json::parse(out); }
};

// Runs `environment dpdemo arguments` through the shell, in the scratch folder.
Outcome run_dpdemo(const Scratch& scratch, const std::string& arguments, const std::string& environment = "");

// The environment that loads the emulated CUDA back end, or "" if that was not built.
std::string emulated_cuda();

// A path in the source tree.
std::string source_path(const std::string& relative);

std::string read_file(const std::filesystem::path& path);

// Writes an IDX folder of seeded noise, in which an image's brightness gives its class away.
void write_idx(const std::filesystem::path& folder, int training, int test, int side, int classes = 4);

using Weights = std::map<std::string, std::vector<float>>;

// What a run left in its folder.
struct Trained {
  nlohmann::json summary;
  std::vector<double> losses;
  Weights weights;
};

// Trains into a new folder with --no-baseline. Throws, with the program's message, if it fails.
Trained train(const Scratch& scratch, const std::string& arguments, const std::string& environment = "");

// Prints an error that a test has seen, so that its tolerance can be kept near it, and returns it.
double logged(const std::string& what, double error);

// |a - b| / |b - start|, for the tensor where that is largest: how far two runs are apart, against how far
// training moved them. It is NaN if any weight is, so that every bound on it fails.
double relative_distance(const Weights& a, const Weights& b, const Weights& start);

// How far `a` has moved in the direction that `b` has, less 1, over all trained tensors together. Rounding
// points every way and cancels out of this, even in 16 bits, where gradients of the wrong scale do not.
double scale_error(const Weights& a, const Weights& b, const Weights& start);

}  // namespace dpdemo::test
