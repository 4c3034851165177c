#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "claims/reply.h"
#include "core/units.h"
#include "report/claims.h"

namespace dpdemo::claims {

// Like devices of this machine.
struct Devices {
  std::string name;  // "NVIDIA GeForce RTX 3090", or "CPU (1 core, AVX2)"
  bool gpu = false;
  int count = 1;  // that can work at once
  int64_t capacity_bytes = 0;

  std::string flags() const { return gpu ? "--backend cuda" : "--backend cpu --cores 1"; }
  // A network that keeps one of them busy, and a batch for it.
  std::string model() const { return gpu ? "resnet50" : "cnn"; }
  int batch() const { return gpu && capacity_bytes < 6 * GiB ? 16 : 64; }
  // The command that trains it on noise, with a batch of `images`.
  std::string training(int images) const;
};

// What the experiments can measure on. Emulated GPUs are not among it.
struct Equipment {
  Devices best;     // GPUs, if there is any
  Devices several;  // GPUs, if there are two
  int cores = 1;
  std::string half_precision;
  bool native_half = false;  // whether `best` computes in it
};

// Where one experiment runs. It is made of ordinary dpdemo commands, which the lab records with its figures.
class Lab {
 public:
  // Runs `dpdemo WORDS` in the lab's folder, and returns its JSON or throws its Error.
  using Runner = std::function<std::string(const std::vector<std::string>& words)>;

  Lab(Equipment equipment, std::filesystem::path folder, bool quick, Runner runner);

  const Equipment& equipment() const { return equipment_; }
  const std::filesystem::path& folder() const { return folder_; }
  bool quick() const { return quick_; }

  // `command` is what follows "dpdemo". Its folder is kept only if --out names one.
  Reply run(const std::string& command);
  // 0, or 3 if it ran out of memory. Any other failure is thrown.
  int exit_code_of(const std::string& command);
  // Times training commands in turns, and gives each one's fastest run, since other programs can only slow
  // one down. `gpu` says what they run on, which sets their length.
  std::vector<Reply> race(const std::vector<std::string>& commands, bool gpu);
  // The same, for commands that have a length of their own.
  std::vector<Reply> race(const std::vector<std::string>& commands);

  // These return the figure's value.
  double record(const std::string& key, const std::string& label, Unit unit, Basis basis, double value);
  double record_speed(const std::string& key, const std::string& label, Basis basis, const Reply& reply);
  void record(Trend trend) { evidence_.trends.push_back(std::move(trend)); }
  void note(std::string text) { evidence_.notes.push_back(std::move(text)); }

  const Evidence& evidence() const { return evidence_; }

 private:
  Equipment equipment_;
  std::filesystem::path folder_;
  bool quick_;
  Runner runner_;
  Evidence evidence_;
};

inline double speed_of(const Reply& reply) { return reply.number("/images_per_second"); }

}  // namespace dpdemo::claims
