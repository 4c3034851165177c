// Map and its gradient. Any function runs as graph/ops/functions.h has it, one number at a time. Those that
// networks apply to whole activations are repeated here for vectors.
#include "backends/cpu/loops/exponential.h"
#include "backends/cpu/loops/loops.h"

namespace dpdemo::cpu {
namespace {

// sigmoid(x), and 1 - sigmoid(x) with no cancellation.
struct Gate {
  explicit Gate(Floats x) : odds(exponential(-x)) {}

  Floats open() const { return 1 / (1 + odds); }
  Floats shut() const { return 1 / (1 + 1 / odds); }

  Floats odds;
};

struct Silu {
  static Floats value(Floats x) { return x / (1 + exponential(-x)); }
  static Floats slope(Floats x) {
    const Gate gate(x);
    return gate.open() * (1 + x * gate.shut());
  }
};

struct Gelu {
  static Floats bell(Floats x) { return exponential(-0.5F * x * x); }
  // The normal distribution's tail, over bell(x), is nearly a polynomial in t. This one is a minimax fit for
  // |x| up to 13, with a relative error of 1.3e-7.
  static Floats share_below(Floats x) {
    constexpr std::array fit{0.0361967474F, -0.159386274F, 0.210132281F, -0.0571803316F,
                             0.130423429F,  0.0993449691F, 0.120845883F, 0.119623239F};
    const Floats t = 1 / (1 + 0.3F * (x < 0 ? -x : x));
    const Floats tail = bell(x) * t * polynomial(t, fit);
    return x < 0 ? tail : 1 - tail;
  }
  static Floats value(Floats x) { return x * share_below(x); }
  static Floats slope(Floats x) { return share_below(x) + 0.39894228F * x * bell(x); }
};

struct GeluTanh {
  static Floats inner(Floats x) { return x * (1.59576912F + 0.07135482F * x * x); }
  static Floats value(Floats x) { return x * Gate(inner(x)).open(); }
  static Floats slope(Floats x) {
    const Gate gate(inner(x));
    return gate.open() * (1 + x * gate.shut() * (1.59576912F + 0.21406445F * x * x));
  }
};

struct HardSwish {
  static Floats value(Floats x) { return x * clamped(x + 3, 0, 6) / 6; }
  static Floats slope(Floats x) { return where(~(x <= -3), x >= 3 ? Floats{} + 1 : x / 3 + 0.5F); }
};

struct Clamp {
  float low, high;

  Floats value(Floats x) const { return clamped(x, low, high); }
  Floats slope(Floats x) const { return where(~((x <= low) | (x >= high)), Floats{} + 1); }
};

// Calls body(the function's form for vectors), or `otherwise` if it has none.
template <class Body, class Otherwise>
void with_vector_form(const op::Formula& formula, const Body& body, const Otherwise& otherwise) {
  switch (formula.function) {
    case op::Function::silu: return body(Silu{});
    case op::Function::gelu: return body(Gelu{});
    case op::Function::gelu_tanh: return body(GeluTanh{});
    case op::Function::hard_swish: return body(HardSwish{});
    case op::Function::clamp: return body(Clamp{formula.low, formula.high});
    default: otherwise();
  }
}

}  // namespace

void run(const op::Map& op, const Operands& operands) {
  const int64_t size = operands[op.x].elements();
  with_type(operands[op.x].dtype, [&]<class T>(T) {
    const T* x = operands[op.x].as<T>();
    T* y = operands[op.y].as<T>();
    const auto by_vectors = [&](auto form) {
      parallel_for_vectors(
          size, [=](int64_t i, int n) { store(y + i, op.scale * form.value(load(x + i, n) + op.shift), n); });
    };
    with_vector_form(op, by_vectors, [&] {
      parallel_for(size, 16, [=](int64_t i) { store_one(y + i, op(load_one(x + i))); });
    });
  });
}

void run(const op::MapGrad& op, const Operands& operands) {
  const int64_t size = operands[op.dy].elements();
  const float shift = op.slope_follows_from_result() ? 0 : op.shift;
  with_type(operands[op.dy].dtype, [&]<class T>(T) {
    const T* dy = operands[op.dy].as<T>();
    const T* at = operands[op.at].as<T>();
    T* dx = operands[op.dx].as<T>();
    const auto by_vectors = [&](auto form) {
      parallel_for_vectors(size, [=](int64_t i, int n) {
        store(dx + i, load(dy + i, n) * (op.scale * form.slope(load(at + i, n) + shift)), n);
      });
    };
    with_vector_form(op, by_vectors, [&] {
      parallel_for(size, 16,
                   [=](int64_t i) { store_one(dx + i, load_one(dy + i) * op.slope(load_one(at + i))); });
    });
  });
}

}  // namespace dpdemo::cpu
