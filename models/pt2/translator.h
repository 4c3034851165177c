#pragma once

#include <optional>
#include <set>

#include "models/pt2/archive.h"
#include "models/pt2/value.h"

namespace dpdemo::pt2 {

class Translator;

// Writes one of PyTorch's operators in ours. It reads the call's arguments and gives its results.
using Rule = void (*)(Translator&);
using Rules = std::map<std::string, Rule>;

// By the operators' names. In PyTorch, the results of the last kind share their input's memory.
const Rules& image_rules();
const Rules& layer_rules();
const Rules& arithmetic_rules();
const Rules& copying_rules();
const Rules& view_rules();
Rule find_rule(const std::string& name);

// Whether the archive was saved after model.eval(): it has batch norm or dropout, and all of them are off.
bool saved_in_eval_mode(const Exported& exported);

// Goes through an archive's calls and adds each to a graph, by its rule. Every result's shape is compared
// with the one that PyTorch saw, and an argument that no rule has read is refused. So nothing is misread in
// silence.
class Translator {
 public:
  Translator(const Exported& exported, Tensor images);

  // Returns the first output. Fails with Failure::input, naming the call and its module.
  Value translate();

  // ---- For the rules ----

  Graph& graph() const { return *images_.graph; }
  DType type() const { return images_.dtype(); }  // of the activations
  const Call& call() const { return exported_.calls[index_]; }

  bool has(const std::string& argument) const { return call().arguments.contains(argument); }
  bool has_tensor(const std::string& argument) const;
  bool is_floating(const std::string& argument) { return traced(tensor_name(argument)).floating; }
  bool is_stored(const std::string& argument) { return exported_.stored_as.contains(tensor_name(argument)); }
  Value tensor(const std::string& argument = "self");
  std::vector<Value> tensors(const std::string& argument);
  double number(const std::string& argument, std::optional<double> otherwise = {});
  float real(const std::string& argument, std::optional<double> otherwise = {});
  std::vector<double> numbers(const std::string& argument);  // none if it is absent
  // Those beyond +-2^31 are cut to that, as a slice's end of 2^63 - 1 can be.
  std::vector<int64_t> integers(const std::string& argument);
  int64_t integer(const std::string& argument, int64_t otherwise);
  std::string text(const std::string& argument, const std::string& otherwise);
  // Axes of a tensor of this rank, where PyTorch counts negative ones from the end.
  int axis(const std::string& argument, int rank, int64_t otherwise = 0);
  Order axes(const std::string& argument, int rank);

  size_t result_count() const { return call().outputs.size(); }
  const Shape& result_shape(size_t result = 0) const;
  bool result_forks() { return result_count() == 1 && readers_[call().outputs[0]] > 1; }
  void give(Value result) { results_.push_back(std::move(result)); }

  // Whether a batch norm or a dropout that has this flag is to train.
  bool is_switched_on(const std::string& flag) { return number(flag) != 0 || eval_mode_; }
  int64_t example_batch() const { return traced(exported_.inputs[0]).shape[0]; }
  uint64_t salt() const { return index_; }

  // Opens a layer, and returns the argument's weights in `shape`. A parameter is kept in the activations'
  // type, and with four axes in the order [K,R,S,C], so that it needs no copy.
  Value filter(const std::string& argument, const Shape& shape);
  // Opens a layer at a norm whose input also goes round it, as at the start of a transformer's block. Only
  // that one tensor then crosses into the layer, so it is a good place to cut a pipeline or to start
  // recomputing.
  void open_layer_at_fork(const std::string& argument);
  Shape shape_of(const std::string& argument);
  // An f32 tensor of `size` numbers: the argument's, or else all `otherwise`.
  Tensor vector(const std::string& argument, int64_t size, float otherwise);
  // Adds the argument `bias`, if there is one.
  Tensor with_bias(Tensor y);
  // The variable of a batch norm's running statistics, with how often the network applies that batch norm in
  // all, and how often it has before.
  struct Running {
    size_t variable;
    int uses;
    int earlier;
  };
  Running running_statistics(int64_t channels);

 private:
  // PyTorch's tensors can be changed in place. Views of one share its `memory`, and a change makes the others
  // stale.
  struct Named {
    Value value;
    size_t memory = 0;
    int version = 0;
  };

  const Argument& argument(const std::string& name);
  const std::string& tensor_name(const std::string& argument);
  const Traced& traced(const std::string& name) const;
  Value named(const std::string& name);
  const Value& declare(size_t stored, Variable::Kind kind, const Shape& shape);
  void run_call();
  void name_results();
  void keep_unused_tensors();
  void join_layers_that_share();

  const Exported& exported_;
  Tensor images_;
  bool eval_mode_;
  size_t index_ = 0;
  std::set<std::string> read_;  // of the call's arguments
  std::vector<Value> results_;
  std::map<std::string, Named> values_;
  std::map<std::string, int> readers_;    // how many arguments name each tensor
  std::map<size_t, int> versions_;        // by memory
  std::map<size_t, Value> declared_;      // by index in Exported::stored
  std::map<size_t, Running> running_;     // by that of the mean
  std::set<size_t> held_by_batch_norms_;  // the means and variances
  std::map<size_t, int> last_layer_;      // that applies each batch norm, by its variable
};

}  // namespace dpdemo::pt2
