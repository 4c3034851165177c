#include "plan/lower.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <set>
#include <utility>

#include "core/step_state.h"
#include "plan/update.h"
#include "plan/writer.h"

namespace dpdemo {
namespace {

using Kind = Collective::Kind;

class Lowering {
 public:
  Lowering(const Round& round, const Seat& seat)
      : round_(round),
        seat_(seat),
        state_(seat.state),
        learner_(round.phase != nullptr ? &seat.state.learners.at(round.phase->learner) : nullptr),
        writer_(round.name, seat.state.buffers),
        views_(round.micro_batches.size()) {}

  // Every device follows the same timeline, and sends and receives at the same point of it. That one order
  // for all is why a pipeline cannot deadlock, even when no message is buffered.
  Program run() && {
    if (training()) open_sums();
    for (const Round::Turn& turn : round_.timeline) {
      micro_batch_ = turn.micro_batch;
      views().resize(graph().tensors.size());
      if (turn.work->stage == seat_.stage) {
        own_turn(*turn.work);
      } else {
        receive_from(*turn.work);
      }
    }
    if (training() && round_.closes) write_update(writer_, seat_, *round_.phase, graph());
    return std::move(writer_).finish();
  }

 private:
  // Where a change is added up.
  struct Sum {
    View view;
    int bucket = 0;
  };

  bool training() const { return learner_ != nullptr; }
  const StagedGraph& staged() const { return *round_.micro_batches[micro_batch_].staged; }
  const Graph& graph() const { return staged().graph; }
  std::vector<View>& views() { return views_[micro_batch_]; }
  int rank_of(int stage) const { return seat_.request.layout.rank_of(seat_.replica, stage); }

  void receive_from(const StagedGraph::Work& work) {
    for (const StagedGraph::Crossing& crossing : work.crossings) {
      if (crossing.to_stage != seat_.stage) continue;
      views()[crossing.tensor] = writer_.temporary(graph().tensors[crossing.tensor], Use::link);
      writer_.receive(views()[crossing.tensor], rank_of(work.stage));
    }
  }

  void own_turn(const StagedGraph::Work& work) {
    const std::vector<View> sent_before = std::exchange(sent_, {});
    if (opened_.insert(micro_batch_).second) {
      bind_variables();
      bind_samples();
    }
    if (training()) find_sums();

    auto crossing = work.crossings.begin();
    for (int index : work.nodes) {
      const Node& node = graph().nodes[index];
      writer_.set_layer(node.layer, node.backward);
      write_node(node);
      for (; crossing != work.crossings.end() && std::ranges::count(node.out, crossing->tensor) > 0;
           ++crossing) {
        sent_.push_back(views()[crossing->tensor]);
        writer_.send(sent_.back(), rank_of(crossing->to_stage));
      }
      for (TensorId out : node.out) finish_output(out);
    }
    // Reusing a message's bytes means waiting until it has gone. Holding them for one more turn spares that
    // wait.
    for (const View& view : sent_before) writer_.hold(view);
  }

  void bind_variables() {
    if (training()) views()[graph().loss_scale] = learner_->field(offsetof(StepState, loss_scale));
    for (const auto& [index, placement] : state_.placements) {
      if (index >= std::ssize(graph().variables)) break;
      View& view = views()[graph().variables[index].value] = placement.value;
      if (training() || !placement.average) continue;
      view = view.dtype == DType::f32 ? placement.average : writer_.temporary(view);
      if (view.dtype != DType::f32) writer_.compute(op::Cast{}, {placement.average}, {view});
    }
  }

  void bind_samples() {
    std::vector<std::pair<TensorId, int64_t>> parts{{graph().keys, 0},
                                                    {graph().labels, state_.inbox.labels_offset},
                                                    {graph().pixels, state_.inbox.pixels_offset}};
    std::erase_if(parts, [&](const auto& part) { return !staged().reads(seat_.stage, part.first); });
    if (!training() && !parts.empty()) {
      // The device's own inbox holds training samples.
      const View inbox = writer_.temporary({DType::u8, {state_.inbox.bytes}});
      writer_.upload(Port::samples, inbox);
      for (const auto& [tensor, offset] : parts)
        views()[tensor] = {graph().tensors[tensor], inbox.buffer, offset};
    }
    if (!training() || !state_.inbox_view) return;

    // The samples are needed until the backward pass. They are copied out of the inbox, so that the next
    // micro-batch can arrive while this one is computed.
    for (const auto& [tensor, offset] : parts) {
      const TensorType& type = graph().tensors[tensor];
      views()[tensor] = writer_.temporary(type);
      writer_.compute(op::Cast{}, {{type, state_.inbox_view.buffer, offset}}, {views()[tensor]});
    }
    writer_.upload(Port::samples, state_.inbox_view);
  }

  void find_sums() {
    sums_.clear();
    for (const auto& [index, placement] : state_.placements) {
      const TensorId change = graph().variables[index].change;
      if (change != no_tensor) sums_[change] = {placement.sum, placement.bucket};
    }
    if (seat_.stage == seat_.request.layout.stages - 1) {
      sums_[graph().result] = {learner_->loss, static_cast<int>(learner_->buckets.size()) - 1};
    }
  }

  // Counts the changes that each bucket waits for. A penalty does not reach every parameter, and the sums
  // that get no change are 0.
  void open_sums() {
    for (const auto& [index, placement] : state_.placements) {
      if (!round_.opens || placement.variable.learner != round_.phase->learner) continue;
      if (graph().variables[index].change == no_tensor)
        writer_.compute(op::MultiplyAdd{}, {{}, {}, {}}, {placement.sum});
    }
    find_sums();
    unfinished_.resize(learner_->buckets.size());
    for (const auto& [tensor, sum] : sums_) unfinished_[sum.bucket] += std::ssize(round_.micro_batches);
    for (size_t bucket = 0; bucket < unfinished_.size() && !learner_->parts.empty(); ++bucket)
      reduce_if_full(bucket);
  }

  // Data parallelism: a full bucket leaves on the link stream while the backward pass goes on.
  void reduce_if_full(size_t index) {
    if (unfinished_[index] > 0 || !round_.closes || seat_.request.layout.replicas == 1) return;
    const Bucket& bucket = learner_->buckets[index];
    writer_.collective(bucket.weights ? Kind::reduce_scatter : Kind::all_reduce, bucket.sums, seat_.replicas);
  }

  bool is_empty(const Sum& sum) const { return round_.opens && !started_.contains(sum.view.offset); }

  // The step's first fp32 change is written straight into its sum.
  View place_output(TensorId tensor) {
    const TensorType& type = graph().tensors[tensor];
    const auto sum = sums_.find(tensor);
    if (sum == sums_.end()) return writer_.temporary(type);
    return is_empty(sum->second) && type.dtype == DType::f32 ? sum->second.view
                                                             : writer_.temporary(type, Use::gradients);
  }

  void write_node(const Node& node) {
    std::vector<View> in;
    std::vector<View> out;
    in.reserve(node.in.size());
    out.reserve(node.out.size());
    for (TensorId tensor : node.in) in.push_back(tensor == no_tensor ? View{} : views()[tensor]);
    for (TensorId tensor : node.out) {
      out.push_back(tensor == no_tensor ? View{} : (views()[tensor] = place_output(tensor)));
    }

    const std::vector<int64_t>& wave = round_.micro_batches[micro_batch_].wave;
    const auto* moments = std::get_if<op::BatchMoments>(&node.op);
    const auto* sums = std::get_if<op::BatchNormSums>(&node.op);
    if (wave.empty() || (moments == nullptr && sums == nullptr)) {
      writer_.compute(node.op, std::move(in), std::move(out));
      if (seat_.request.pads_channels) allow_for_padding(node);
      return;
    }

    // --sync-bn: what batch norm sums over this slice is combined with the other replicas' before it is used.
    const int64_t rows =
        in[0].rows() / graph().workload.images * std::accumulate(wave.begin(), wave.end(), int64_t{0});
    if (sums != nullptr) {
      writer_.compute(op::BatchNormSums{sums->epsilon, rows}, in, out);
      writer_.collective(Kind::all_reduce, out[2], seat_.replicas);
    } else {
      share_moments(op::MergeMoments{moments->share, rows}, in[0], out, wave);
    }
  }

  // Tensor cores take 16 bytes of channels at a time, so cuDNN first pads a copy of the 3-channel images. For
  // a large batch that outgrows the workspace. The first layer runs while the arena is nearly empty, so
  // lending it more seldom raises the peak.
  void allow_for_padding(const Node& node) {
    if (!std::holds_alternative<op::Conv>(node.op) && !std::holds_alternative<op::ConvWeightGrad>(node.op))
      return;
    const TensorType& x = graph().tensors[node.in[0]];
    const int64_t padded_bytes = 16 * x.rows();
    const int64_t budget = state_.workspace.bytes();
    if (x.bytes() < padded_bytes && padded_bytes > budget / 2)
      writer_.lend_workspace(padded_bytes + budget / 2);
  }

  // Variances cannot simply be summed, so each replica gets everyone's moments and merges them itself.
  void share_moments(const op::MergeMoments& merge, const View& x, const std::vector<View>& out,
                     const std::vector<int64_t>& wave) {
    const View parts = writer_.temporary({DType::f32, {std::ssize(wave), 2, x.channels()}}, Use::link);
    const View counts = writer_.temporary({DType::f32, {std::ssize(wave)}}, Use::link);
    writer_.compute(op::BatchMoments{merge.share}, {x}, out);
    writer_.compute(op::Cast{}, {out[0]}, {parts.slice(seat_.replica * out[0].elements(), out[0].shape)});
    writer_.collective(Kind::all_gather, parts, seat_.replicas);
    writer_.upload(Port::constant, counts, std::vector<float>(wave.begin(), wave.end()));
    writer_.compute(merge, {parts, counts}, out);
  }

  void finish_output(TensorId tensor) {
    if (tensor == no_tensor) return;
    const bool shown = tensor == graph().result || std::ranges::count(graph().taps, tensor) > 0;
    if (!training() && shown) writer_.download(Port::result, views()[tensor]);
    if (tensor == graph().gauge) writer_.download(Port::gauge, views()[tensor]);
    const auto found = sums_.find(tensor);
    if (found == sums_.end()) return;

    const Sum& sum = found->second;
    const View& change = views()[tensor];
    if (change.buffer != sum.view.buffer) {
      writer_.compute(is_empty(sum) ? Op{op::Cast{}} : Op{op::Accumulate{}}, {change}, {sum.view});
    }
    started_.insert(sum.view.offset);
    --unfinished_[sum.bucket];
    reduce_if_full(sum.bucket);
  }

  const Round& round_;
  const Seat& seat_;
  const State& state_;
  const LearnerState* learner_;
  ProgramWriter writer_;

  int micro_batch_ = 0;
  std::vector<std::vector<View>> views_;  // by micro-batch and tensor
  std::set<int> opened_;                  // the micro-batches that this stage has begun
  std::map<TensorId, Sum> sums_;
  std::set<int64_t> started_;        // the offsets of the sums that this program has written
  std::vector<int64_t> unfinished_;  // for each bucket, the changes still to come
  std::vector<View> sent_;           // by the latest turn
};

}  // namespace

Program lower(const Round& round, const Seat& seat) { return Lowering(round, seat).run(); }

}  // namespace dpdemo
