#include "train/gan.h"

#include "graph/arithmetic.h"
#include "graph/fuse.h"
#include "graph/gradient.h"
#include "graph/layers.h"
#include "graph/prune.h"
#include "train/inputs.h"

namespace dpdemo {
namespace {

// What a phase computes the gradient of. Fakes and reals are apart, so only one's activations are held at a
// time.
enum class Loss { generator, path_length, fakes, reals, r1 };

// Lazy regularisation: a penalty is computed once in so many steps, and counts so many times over.
constexpr int path_length_interval = 4;
constexpr int r1_interval = 16;

constexpr float path_length_weight = 2;
constexpr float ada_target = 0.6F;  // for the mean sign of the reals' logits

std::vector<Loss> losses_of(const Gan& gan) {
  if (!gan.styled) return {Loss::generator, Loss::fakes, Loss::reals};
  return {Loss::generator, Loss::path_length, Loss::fakes, Loss::reals, Loss::r1};
}

// Writes both networks into a graph, whichever the loss needs, so that all phases agree on the variables.
// Pruning then takes out what the phase does not use.
class GanWriter {
 public:
  GanWriter(const Gan& gan, const Workload& workload)
      : gan_(gan),
        type_(activation_type(gan.precision)),
        graph_(with_inputs(workload, {gan.size.resolution, gan.size.resolution, gan.size.channels})) {}

  Graph sampler() && {
    Tensor images = generate(graph_.workload.images);
    if (gan_.sample_side > 0 && gan_.sample_side < gan_.size.resolution) {
      images = average_pool(images, gan_.sample_side, gan_.sample_side);
    }
    graph_.result = cast(images, DType::f32).id;
    fuse(graph_);
    prune(graph_);
    return std::move(graph_);
  }

  Graph phase(Loss loss) && {
    const int64_t images = graph_.workload.images;
    const Tensor fakes = generate(loss == Loss::path_length ? std::max<int64_t>(1, images / 2) : images);
    Tensor mean_length;
    if (gan_.styled)
      mean_length = add_statistic(graph_, generator_["mean_path_length"], 1, op::MoveAverage{0.01F});

    graph_.pen.learner = discriminator_learner;
    open_layer(graph_, discriminator_["input"]);
    const bool real = loss == Loss::reals || loss == Loss::r1;
    const Tensor shown = real ? input_images(graph_, Normalization{}, type_) : fakes;
    const Tensor logits = discriminate(shown);
    fuse(graph_);

    Tensor result;
    switch (loss) {
      case Loss::generator:
      case Loss::reals: result = batch_mean(softplus(logits * -1)); break;
      case Loss::fakes: result = batch_mean(softplus(logits)); break;
      case Loss::path_length: result = path_length_penalty(fakes, mean_length); break;
      case Loss::r1: result = r1_penalty(shown, logits); break;
    }
    graph_.result = on_layer(static_cast<int>(graph_.layers.size()) - 1, result).id;
    if (loss == Loss::generator && gan_.styled) variable_of(mean_w_).change = w_share_.id;
    if (loss == Loss::reals && gan_.options.ada) measure_overfitting(logits);

    const bool generators = loss == Loss::generator || loss == Loss::path_length;
    differentiate(graph_, generators ? generator_learner : discriminator_learner);
    for (Variable& variable : graph_.variables) {
      // The discriminator's running statistics follow the real images.
      if (loss == Loss::fakes && variable.kind == Variable::Kind::running) variable.change = no_tensor;
    }
    prune(graph_);
    return std::move(graph_);
  }

 private:
  // This micro-batch's part of the mean of x [n,C] over the whole batch.
  Tensor batch_mean(Tensor x, float weight = 1) const {
    const double share =
        static_cast<double>(graph_.workload.images) / static_cast<double>(graph_.workload.batch);
    return sum(x, {x.channels()}, weight * static_cast<float>(share / static_cast<double>(x.images())));
  }

  // In a pipeline, a sum is kept by the stage that has its layer.
  Tensor on_layer(int layer, Tensor x) {
    if (graph_.pen.layer == layer) return x;
    const Graph::Pen before = graph_.pen;
    graph_.pen.backward = before.backward || layer < before.layer;
    graph_.pen.layer = layer;
    x = reshape(x, x.type());
    graph_.pen = before;
    return x;
  }

  Tensor generate(int64_t images) {
    if (!gan_.styled) {
      const Tensor z = random_normal(graph_, {type_, {images, dcgan_latent_size}});
      return dcgan_generator(generator_, z * gan_.truncation, gan_.size);
    }
    const int64_t features = stylegan2_latent_size(gan_.size);
    std::vector<Tensor> latents(graph_.workload.training ? 2 : 1);
    for (Tensor& z : latents) z = random_normal(graph_, {DType::f32, {images, features}});
    const std::vector<Tensor> w = stylegan2_mapping(generator_["mapping"], latents, type_);
    mean_w_ = add_statistic(graph_, generator_["mapping"]["mean_w"], features, op::MoveAverage{0.005F});
    if (graph_.workload.training) {
      w_share_ = batch_mean(w[0]);
      mix_styles(w[0], w[1]);
    } else {
      const Tensor truncated = multiply_add((w[0] - mean_w_) * gan_.truncation, {}, mean_w_);
      styles_.assign(stylegan2_style_count(gan_.size), gan_.truncation == 1 ? w[0] : truncated);
    }
    const Tensor fakes = stylegan2_synthesis(generator_["synthesis"], styles_, gan_.size);
    for (Variable& variable : graph_.variables) variable.averaged = variable.is_parameter();
    return fakes;
  }

  // Some images switch from one w to another at a random depth, so neighbouring styles learn to be
  // independent.
  void mix_styles(Tensor first, Tensor second) {
    const int count = stylegan2_style_count(gan_.size);
    const Tensor draw = random_uniform(graph_, {DType::f32, {first.images(), 1}});
    const Tensor difference = second - first;
    const auto share = static_cast<float>(gan_.options.style_mixing);
    for (int depth = 0; depth < count; ++depth) {
      const float switched = share * static_cast<float>(depth) / static_cast<float>(count - 1);
      styles_.push_back(multiply_add(difference, above(draw, 1 - switched), first));
    }
  }

  Tensor discriminate(Tensor x) {
    const auto step =
        static_cast<float>(static_cast<double>(graph_.workload.batch) / gan_.options.ada_images);
    probability_ =
        add_statistic(graph_, discriminator_["augmentation"], 1, op::AdaptProbability{ada_target, step});
    if (gan_.options.ada) x = augment(x, probability_);
    return cast((gan_.styled ? stylegan2_discriminator : dcgan_discriminator)(discriminator_, x, gan_.size),
                DType::f32);
  }

  // A discriminator that is sure of every real image has begun to learn them by heart. The measure is summed
  // over all ranks along with the gradients, so all adapt alike.
  void measure_overfitting(Tensor real_logits) {
    const Tensor mean_sign = batch_mean(above(real_logits, 0) * 2 + -1);
    const int last_layer = graph_.pen.layer;
    const int layer = variable_of(probability_).layer;
    variable_of(probability_).change = on_layer(layer, mean_sign).id;
    graph_.pen.layer = layer;
    graph_.gauge = on_layer(last_layer, reshape(probability_, probability_.type())).id;
  }

  // A step of fixed size in w should change the image by a fixed amount, in any direction.
  Tensor path_length_penalty(Tensor fakes, Tensor mean_length) {
    const int64_t images = fakes.images();
    graph_.pen.layer = variable_of(mean_length).layer;
    const Tensor direction =
        random_normal(graph_, fakes.type()) * (1 / static_cast<float>(gan_.size.resolution));
    const std::vector<Tensor> slopes = gradients(fakes, direction, styles_);

    graph_.pen.layer = variable_of(mean_length).layer;
    Tensor squares = constant(graph_, {DType::f32, {images, 1}}, 0);
    for (const Tensor& slope : slopes) {
      squares = squares + sum_of_squares(slope, {images, 1}, 1 / static_cast<float>(styles_.size()));
    }
    const Tensor lengths = power(squares, 0.5F, 1e-12F);
    variable_of(mean_length).change = batch_mean(lengths).id;
    const Tensor excess = lengths - mean_length;
    return batch_mean(excess * excess, path_length_weight * path_length_interval);
  }

  // The discriminator should be flat around the real images.
  Tensor r1_penalty(Tensor reals, Tensor logits) {
    const Tensor gradient = gradients(logits, constant(graph_, logits.type(), 1), {reals})[0];
    return batch_mean(sum_of_squares(gradient, {reals.images(), 1}),
                      static_cast<float>(gan_.options.r1_gamma / 2 * r1_interval));
  }

  const Gan& gan_;
  DType type_;
  Graph graph_;
  Scope generator_ = Scope()["generator"];
  Scope discriminator_ = Scope()["discriminator"];
  std::vector<Tensor> styles_;
  Tensor mean_w_, w_share_, probability_;
};

// With a penalty's updates on top, an optimizer takes interval + 1 steps where it would take interval. Its
// rate and its memory are scaled to make up for that (the paper's appendix B).
Learner lazily(Op optimizer, int interval) {
  const double ratio = interval / (interval + 1.0);
  if (auto* adam = std::get_if<op::Adam>(&optimizer)) {
    adam->beta1 = std::pow(adam->beta1, ratio);
    adam->beta2 = std::pow(adam->beta2, ratio);
  }
  return {optimizer, ratio};
}

}  // namespace

Gan::Gan(const Model& model, int resolution, int channels, const GanOptions& chosen)
    : styled(model.family == Model::Family::stylegan2),
      size{resolution, channels, chosen.width, model.channel_base},
      options(chosen) {}

std::vector<Learner> Gan::learners(const Op& optimizer, int64_t batch) const {
  if (!styled) return {{optimizer}, {optimizer}};
  std::vector<Learner> both{lazily(optimizer, path_length_interval), lazily(optimizer, r1_interval)};
  both[generator_learner].averaging =
      static_cast<float>(1 - std::exp2(-static_cast<double>(batch) / options.average_images));
  return both;
}

std::vector<Phase> Gan::phases() const {
  // In the order of Loss.
  const std::vector<Phase> all{{.name = "generator", .learner = generator_learner, .reads_pixels = false},
                               {.name = "path_length",
                                .learner = generator_learner,
                                .every = path_length_interval,
                                .reads_pixels = false},
                               {.name = "discriminator_on_fakes",
                                .learner = discriminator_learner,
                                .updates = false,
                                .reads_pixels = false},
                               {.name = "discriminator", .learner = discriminator_learner},
                               {.name = "r1", .learner = discriminator_learner, .every = r1_interval}};
  std::vector<Phase> own;
  for (Loss loss : losses_of(*this)) own.push_back(all[static_cast<size_t>(loss)]);
  return own;
}

Graph Gan::operator()(const Workload& workload) const {
  GanWriter writer(*this, workload);
  return workload.training ? std::move(writer).phase(losses_of(*this).at(workload.phase))
                           : std::move(writer).sampler();
}

}  // namespace dpdemo
