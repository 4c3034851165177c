#include "backends/cpu/onednn.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "core/error.h"

namespace dpdemo::cpu::onednn {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

const dnnl::engine& engine() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

// Calls `function`, and turns oneDNN's exceptions into ours.
template <class Function>
auto guarded(const Function& function) {
  try {
    return function();
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? Failure::memory : Failure::device, "oneDNN: {}", error.what());
  }
}

dnnl::primitive_attr use_our_scratchpad() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

// Chooses an implementation; the result is empty if there is none. A gradient takes its forward pass as a
// hint. oneDNN 2 wants the arguments wrapped in a descriptor, which is all that differs from oneDNN 3 for us.
template <class Primitive, class... Hint>
auto chooser(const Hint&... hint) {
  return [&](const auto&... arguments) -> typename Primitive::primitive_desc {
    const bool allow_empty = true;
#if DNNL_VERSION_MAJOR >= 3
    return {engine(), arguments..., hint..., use_our_scratchpad(), allow_empty};
#else
    return {typename Primitive::desc(arguments...), use_our_scratchpad(), engine(), hint..., allow_empty};
#endif
  };
}

// oneDNN's last resort is reference code, which is far slower than converting to fp32.
bool is_fast(const dnnl::primitive_desc& choice) {
  return choice && !std::string_view(choice.impl_info_str()).starts_with("ref");
}

struct Argument {
  int role;
  Layout layout;
  std::byte* data;
};

void execute(const dnnl::primitive& primitive, std::initializer_list<Argument> arguments) {
  guarded([&] {
    std::unordered_map<int, dnnl::memory> memories;
    for (const Argument& argument : arguments) {
      memories.emplace(argument.role, dnnl::memory(argument.layout, engine(), argument.data));
    }
    dnnl::stream stream(engine());
    primitive.execute(stream, memories);
    stream.wait();
  });
}

// oneDNN lists sizes as N, C, H, W, whatever their order in memory.
Layout channels_last(int64_t outermost, const Shape& shape, Type type, Tag tag = Tag::nhwc) {
  return {{outermost, shape[3], shape[1], shape[2]}, type, tag};
}

// In our order, or else in whichever oneDNN likes.
Layout filter_layout(const Convolution& conv, Type type, bool ours) {
  const Shape& w = conv.w.shape;
  if (conv.groups() == 1) return channels_last(w[0], w, type, ours ? Tag::ohwi : Tag::any);
  return {{conv.groups(), w[0] / conv.groups(), w[3], w[1], w[2]}, type, ours ? Tag::gohwi : Tag::any};
}

// oneDNN 2.6 gets some weight gradients wrong, with no error. In bf16, those are the dilated ones, and those
// of images narrower than the stride. With AVX2, it is its special code for a strided 1x1 filter, on less
// than a vector of channels.
bool is_faulty(const dnnl::primitive_desc& choice, const Convolution& conv, DType math) {
  const op::Slide& slide = conv.slide;
  if (conv.pass != Pass::weight_grad) return false;
  if (math == DType::bf16) return slide.dilation != 1 || conv.x.shape[2] < slide.stride.w;
  return slide.stride != 1 && conv.groups() == 1 && conv.x.channels() < 8 &&
         std::string_view(choice.impl_info_str()).starts_with("jit_1x1:avx2");
}

dnnl::primitive_desc choose_convolution(const Convolution& conv, Type type, const Layout& x,
                                        const Layout& y) {
  const op::Slide& slide = conv.slide;
  const dnnl::memory::dims stride{slide.stride.h, slide.stride.w};
  const dnnl::memory::dims gaps{slide.dilation.h - 1, slide.dilation.w - 1};
  const dnnl::memory::dims padding{slide.padding.h, slide.padding.w};
  const auto direct = dnnl::algorithm::convolution_direct;
  const Layout w = filter_layout(conv, type, /*ours=*/false);
  auto forward = chooser<dnnl::convolution_forward>()(dnnl::prop_kind::forward_training, direct, x, w, y,
                                                      stride, gaps, padding, padding);
  if (conv.pass == Pass::forward || !forward) return forward;
  if (conv.pass == Pass::input_grad) {
    return chooser<dnnl::convolution_backward_data>(forward)(direct, x, w, y, stride, gaps, padding, padding);
  }
  const Layout dw = filter_layout(conv, Type::f32, /*ours=*/false);
  return chooser<dnnl::convolution_backward_weights>(forward)(direct, x, dw, y, stride, gaps, padding,
                                                              padding);
}

class ChosenConvolution : public ConvolutionPrimitive {
 public:
  ChosenConvolution(Pass pass, const dnnl::primitive_desc& choice, const Layout& x, const Layout& plain,
                    const Layout& y)
      : pass_(pass),
        x_(x),
        plain_(plain),
        packed_(pass == Pass::weight_grad ? choice.diff_weights_desc(0) : choice.weights_desc(0)),
        y_(y),
        scratchpad_(choice.scratchpad_desc()),
        primitive_(choice),
        reorder_(pass == Pass::weight_grad
                     ? dnnl::reorder::primitive_desc(engine(), packed_, engine(), plain_)
                     : dnnl::reorder::primitive_desc(engine(), plain_, engine(), packed_)) {}

  int64_t scratchpad_bytes() const override { return static_cast<int64_t>(scratchpad_.get_size()); }
  int64_t packed_filter_bytes() const override { return static_cast<int64_t>(packed_.get_size()); }

  void reorder_filter(std::byte* plain, std::byte* packed) const override {
    const bool unpack = pass_ == Pass::weight_grad;
    execute(reorder_, {{unpack ? DNNL_ARG_TO : DNNL_ARG_FROM, plain_, plain},
                       {unpack ? DNNL_ARG_FROM : DNNL_ARG_TO, packed_, packed}});
  }

  void run(std::byte* x, std::byte* packed, std::byte* y, std::byte* scratchpad) const override {
    execute(primitive_,
            {{pass_ == Pass::input_grad ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, x_, x},
             {pass_ == Pass::weight_grad ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed_, packed},
             {pass_ == Pass::forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, y_, y},
             {DNNL_ARG_SCRATCHPAD, scratchpad_, scratchpad}});
  }

 private:
  Pass pass_;
  Layout x_, plain_, packed_, y_, scratchpad_;
  dnnl::primitive primitive_;
  dnnl::reorder reorder_;
};

class ChosenProduct : public Bf16ProductPrimitive {
 public:
  explicit ChosenProduct(const dnnl::matmul::primitive_desc& choice) : choice_(choice), primitive_(choice) {}

  int64_t scratchpad_bytes() const override {
    return static_cast<int64_t>(choice_.scratchpad_desc().get_size());
  }

  void run(std::byte* a, std::byte* b, std::byte* c, std::byte* scratchpad) const override {
    execute(primitive_, {{DNNL_ARG_SRC, choice_.src_desc(), a},
                         {DNNL_ARG_WEIGHTS, choice_.weights_desc(), b},
                         {DNNL_ARG_DST, choice_.dst_desc(), c},
                         {DNNL_ARG_SCRATCHPAD, choice_.scratchpad_desc(), scratchpad}});
  }

 private:
  dnnl::matmul::primitive_desc choice_;
  dnnl::matmul primitive_;
};

}  // namespace

std::shared_ptr<ConvolutionPrimitive> make_convolution(const Convolution& conv, int64_t images, DType math) {
  return guarded([&]() -> std::shared_ptr<ConvolutionPrimitive> {
    const Type type = math == DType::bf16 ? Type::bf16 : Type::f32;
    const Type filter_type = conv.pass == Pass::weight_grad ? Type::f32 : type;
    const Layout x = channels_last(images, conv.x.shape, type);
    const Layout y = channels_last(images, conv.y.shape, type);
    const dnnl::primitive_desc choice = choose_convolution(conv, type, x, y);
    if (math == DType::bf16 && !is_fast(choice)) return nullptr;
    if (!choice) {
      fail(Failure::device, "oneDNN cannot convolve {} with {}", to_string(conv.x), to_string(conv.w));
    }
    if (is_faulty(choice, conv, math)) return nullptr;
    return std::make_shared<ChosenConvolution>(conv.pass, choice, x,
                                               filter_layout(conv, filter_type, /*ours=*/true), y);
  });
}

void multiply(const Product& product, const float* a, const float* b, float* c, bool add_to_c) {
  const auto& [op, rows, columns, depth, scale] = product;
  const dnnl::status status = dnnl::sgemm(op.transpose_a ? 'T' : 'N', op.transpose_b ? 'T' : 'N', rows,
                                          columns, depth, scale, a, op.transpose_a ? rows : depth, b,
                                          op.transpose_b ? depth : columns, add_to_c ? 1 : 0, c, columns);
  if (status == dnnl::status::success) return;
  fail(status == dnnl::status::out_of_memory ? Failure::memory : Failure::device,
       "oneDNN: a {} x {} x {} matrix product failed with status {}", rows, depth, columns,
       static_cast<int>(status));
}

std::shared_ptr<Bf16ProductPrimitive> make_bf16_product(const Product& product) {
  return guarded([&]() -> std::shared_ptr<Bf16ProductPrimitive> {
    const auto matrix = [](int64_t rows, int64_t columns, bool transposed) {
      return Layout({rows, columns}, Type::bf16, transposed ? Tag::ba : Tag::ab);
    };
    const auto choice =
        chooser<dnnl::matmul>()(matrix(product.rows, product.depth, product.op.transpose_a),
                                matrix(product.depth, product.columns, product.op.transpose_b),
                                matrix(product.rows, product.columns, false));
    if (!is_fast(choice)) return nullptr;
    return std::make_shared<ChosenProduct>(choice);
  });
}

}  // namespace dpdemo::cpu::onednn
