#include "plan/state.h"

#include <algorithm>

#include "core/step_state.h"
#include "core/units.h"

// A learner's sums lie in one buffer, in the order in which the backward pass completes them:
//
//   | filters, last layer first, in buckets | vectors | running statistics | other statistics | loss |
//
// Its weights and its optimizer's moments follow the same order.
namespace dpdemo {
namespace {

// In elements, so that a tensor is aligned in its 16-bit copy too.
constexpr int64_t granule = alignment / 2;

// More buckets start the link sooner, and each costs a collective's latency.
constexpr int64_t wanted_buckets = 8;
constexpr int64_t least_bucket_elements = 64 * KiB;

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

View part(const View& flat, const Range& range) {
  return range.count == 0 ? View{} : flat.slice(range.first, {range.count});
}

View add_buffer(State& state, Use use, const TensorType& type) {
  if (type.elements() == 0) return {};
  const int64_t offset = state.buffers.empty() ? 0 : state.buffers.back().offset + state.buffers.back().bytes;
  state.buffers.push_back(
      {.use = use, .bytes = round_up(type.bytes(), alignment), .lasting = true, .offset = offset});
  return {type, static_cast<int>(state.buffers.size()) - 1};
}

// Lays out one learner's variables on one device.
class LearnerBuilder {
 public:
  // `variables` are indices into the graph's, last layer first.
  LearnerBuilder(State& state, const Graph& graph, std::vector<int> variables, const Layout& layout,
                 int replica)
      : state_(state),
        graph_(graph),
        variables_(std::move(variables)),
        owners_(layout.sharded ? layout.replicas : 1),
        owner_(layout.sharded ? replica : 0) {}

  LearnerState build(const Learner& learner) && {
    arrange();
    allocate(learner);
    make_buckets();
    make_update_parts();
    place_variables();
    return std::move(own_);
  }

 private:
  std::vector<int> variables(Variable::Kind kind) const {
    std::vector<int> found = variables_;
    std::erase_if(found, [&](int index) { return graph_.variables[index].kind != kind; });
    return found;
  }

  const TensorType& type_of(int variable) const { return graph_.tensors[graph_.variables[variable].value]; }

  // Gives each variable its place in the flat order.
  void arrange() {
    int64_t end = 0;
    const auto append = [&](int variable) {
      position_[variable] = end;
      end += round_up(type_of(variable).elements(), granule);
    };

    const std::vector<int> filters = variables(Variable::Kind::filter);
    int64_t total = 0;
    for (int filter : filters) total += type_of(filter).elements();
    const int64_t bucket_size = std::max(total / wanted_buckets, least_bucket_elements);
    for (int filter : filters) {
      filter_type_ = type_of(filter).dtype;
      append(filter);
      if (end - filters_.count < bucket_size && filter != filters.back()) continue;
      end = round_up(end, granule * owners_);  // so that it divides into aligned parts
      filter_buckets_.push_back({filters_.count, end - filters_.count});
      filters_.count = end;
    }

    const auto append_all = [&](Variable::Kind kind) {
      const int64_t first = end;
      std::ranges::for_each(variables(kind), append);
      return Range{first, end - first};
    };
    vectors_ = append_all(Variable::Kind::vector);
    running_ = append_all(Variable::Kind::running);
    statistics_ = append_all(Variable::Kind::statistic);
  }

  View flat(Use use, int64_t elements, DType type = DType::f32) {
    return add_buffer(state_, use, {type, {elements}});
  }

  void allocate(const Learner& learner) {
    filter_values_ = flat(Use::weights, filters_.count, filter_type_);
    if (filter_type_ != DType::f32) master_ = flat(Use::weights, filters_.count / owners_);
    other_values_ = flat(Use::weights, statistics_.end() - filters_.end());
    if (learner.averaging > 0) average_ = flat(Use::weights, vectors_.end());

    sums_ = flat(Use::gradients, statistics_.end() + 1);
    own_.running = values(running_);
    own_.running_sum = part(sums_, running_);
    own_.loss = part(sums_, {statistics_.end(), 1});

    for (int i = 0; i < moment_count(learner.optimizer); ++i) {
      moments_.push_back(flat(Use::optimizer, filters_.count / owners_ + vectors_.count));
    }
    own_.step_state = flat(Use::optimizer, sizeof(StepState), DType::u8);
  }

  // What the operators read.
  View values(const Range& range) const {
    if (range.first < filters_.end()) return part(filter_values_, range);
    return part(other_values_, {range.first - filters_.end(), range.count});
  }

  // The small sums are the last to be complete, so they travel with the last bucket. Sharded buckets are
  // scattered rather than reduced, and there they need one of their own.
  void make_buckets() {
    for (const Range& range : filter_buckets_) {
      own_.buckets.push_back({part(sums_, range), owners_ > 1 ? values(range) : View{}});
    }
    const bool apart = owners_ > 1 || filter_buckets_.empty();
    const int64_t first = apart ? filters_.end() : filter_buckets_.back().first;
    if (apart) own_.buckets.emplace_back();
    own_.buckets.back().sums = part(sums_, {first, sums_.elements() - first});
  }

  // The device updates all filters, or its part of each bucket, and all vectors.
  void make_update_parts() {
    for (const Range& bucket : owners_ > 1 ? filter_buckets_ : std::vector{filters_}) {
      owned_.push_back({bucket.first + owner_ * (bucket.count / owners_), bucket.count / owners_});
    }
    owned_.push_back(vectors_);
    std::erase_if(owned_, [](const Range& range) { return range.count == 0; });

    int64_t packed = 0;  // the master weights and moments have no gaps for what others own
    for (const Range& range : owned_) {
      UpdatePart update{part(sums_, range), values(range)};
      if (update.master.dtype != DType::f32) {
        update.working = update.master;
        update.master = part(master_, {packed, range.count});
      }
      for (const View& moment : moments_) update.moments.push_back(part(moment, {packed, range.count}));
      own_.parts.push_back(std::move(update));
      packed += range.count;
    }

    // Every device keeps the whole average. With only a part of the master weights, it follows the working
    // ones.
    for (const Range& range : {filters_, vectors_}) {
      if (!average_ || range.count == 0) continue;
      const bool whole_master = master_ && owners_ == 1 && range.first == 0;
      own_.averages.push_back({whole_master ? master_ : values(range), part(average_, range)});
    }
  }

  void place_variables() {
    for (const auto& [index, first] : position_) {
      const Shape& shape = type_of(index).shape;
      const Range range{first, type_of(index).elements()};
      Placement placement{.variable = graph_.variables[index],
                          .value = values(range).slice(0, shape),
                          .moments = std::vector<Placement::Pieces>(moments_.size()),
                          .sum = sums_.slice(first, shape)};
      if (placement.variable.averaged) placement.average = average_.slice(first, shape);
      while (placement.bucket + 1 < std::ssize(own_.buckets) &&
             placement.sum.offset >= own_.buckets[placement.bucket + 1].sums.offset) {
        ++placement.bucket;
      }

      for (size_t i = 0; i < owned_.size(); ++i) {
        const int64_t begin = std::max(first, owned_[i].first);
        const Range shared{begin - owned_[i].first, std::min(range.end(), owned_[i].end()) - begin};
        if (shared.count <= 0) continue;
        const UpdatePart& update = own_.parts[i];
        if (update.working) placement.master.push_back({begin - first, part(update.master, shared)});
        for (size_t m = 0; m < moments_.size(); ++m) {
          placement.moments[m].push_back({begin - first, part(update.moments[m], shared)});
        }
      }
      state_.placements.emplace(index, std::move(placement));
    }
  }

  State& state_;
  const Graph& graph_;
  std::vector<int> variables_;
  int owners_;  // among whom the filters' updates are divided
  int owner_;

  std::map<int, int64_t> position_;
  Range filters_, vectors_, running_, statistics_;
  std::vector<Range> filter_buckets_;
  std::vector<Range> owned_;
  DType filter_type_ = DType::f32;
  View filter_values_, master_, other_values_, average_, sums_;
  std::vector<View> moments_;
  LearnerState own_;
};

// It has no sum and no moments. A run that trains keeps its fp32 original too, to save it as it came.
void place_frozen(State& state, const Graph& graph, int index, bool trains) {
  const TensorType& type = graph.tensors[graph.variables[index].value];
  Placement placement{graph.variables[index], add_buffer(state, Use::weights, type)};
  if (trains && type.dtype != DType::f32) {
    placement.master.push_back({0, add_buffer(state, Use::weights, {DType::f32, {type.elements()}})});
  }
  state.placements.emplace(index, std::move(placement));
}

void make_inbox(State& state, const std::vector<const StagedGraph*>& graphs, int stage) {
  const auto read = [&](TensorId Graph::*input) {
    return std::ranges::any_of(graphs,
                               [&](const StagedGraph* one) { return one->reads(stage, one->graph.*input); });
  };
  if (!read(&Graph::pixels) && !read(&Graph::labels) && !read(&Graph::keys)) return;
  const Graph& graph = graphs[0]->graph;
  const auto room = [&](TensorId tensor) { return round_up(graph.tensors[tensor].bytes(), alignment); };
  Inbox& inbox = state.inbox;
  inbox.labels_offset = room(graph.keys);
  inbox.pixels_offset = inbox.labels_offset + room(graph.labels);
  inbox.bytes = inbox.pixels_offset + (read(&Graph::pixels) ? room(graph.pixels) : 0);
  if (graph.workload.training)
    state.inbox_view = add_buffer(state, Use::activations, {DType::u8, {inbox.bytes}});
}

// The CPU back end rearranges a filter, and widens 16-bit images one or more at a time. The budget does not
// depend on the batch.
int64_t cpu_workspace_bytes(const Graph& graph, const Cuts& cuts, int stage) {
  int64_t most = 0;
  for (const Node& node : graph.nodes) {
    const bool convolves =
        std::holds_alternative<op::Conv>(node.op) || std::holds_alternative<op::ConvInputGrad>(node.op);
    if (stage_of(cuts, node.layer) != stage) continue;
    if (std::holds_alternative<op::QuantizedConv>(node.op)) {  // a linear one gathers six images' bytes
      most = std::max(most, 2 * graph.tensors[node.in[0]].elements() / graph.workload.images);
    }
    if (!convolves) continue;
    const TensorType& x = graph.tensors[node.in[0]];
    const int64_t images = x.elements() + graph.tensors[node.out[0]].elements();
    most = std::max(most, 3 * graph.tensors[node.in[1]].elements() + images / x.shape[0]);
  }
  return 16 * MiB + most * size_of(DType::f32);
}

}  // namespace

State lay_out_state(const std::vector<const StagedGraph*>& graphs, const PlanRequest& request,
                    const Cuts& cuts, int replica, int stage) {
  const Graph& graph = graphs[0]->graph;
  State state;
  std::vector<std::vector<int>> learned(request.learners.size());
  for (int index = static_cast<int>(graph.variables.size()) - 1; index >= 0; --index) {
    const Variable& variable = graph.variables[index];
    if (stage_of(cuts, variable.layer) != stage) continue;
    if (variable.learner == Variable::frozen || !request.trains()) {
      place_frozen(state, graph, index, request.trains());
    } else {
      learned.at(variable.learner).push_back(index);
    }
  }
  for (size_t i = 0; i < learned.size() && request.trains(); ++i) {
    state.learners.push_back(
        LearnerBuilder(state, graph, learned[i], request.layout, replica).build(request.learners[i]));
  }
  make_inbox(state, graphs, stage);
  const int64_t workspace =
      request.workspace_bytes > 0 ? request.workspace_bytes : cpu_workspace_bytes(graph, cuts, stage);
  state.workspace = add_buffer(state, Use::workspace, {DType::u8, {workspace}});
  return state;
}

int moment_count(const Op& optimizer) {
  const auto* sgd = std::get_if<op::Sgd>(&optimizer);
  if (sgd == nullptr) return 2;
  return sgd->momentum != 0 ? 1 : 0;
}

}  // namespace dpdemo
