#pragma once

#include <cmath>

#include "core/host_device.h"

// The functions of one number that op::Map applies. Both back ends run this very code, in every precision, so
// a new one needs no kernel and no loop of its own.
namespace dpdemo::op {

enum class Function {
  power,  // of a positive number
  tanh,
  softplus,  // log(1 + exp(x)), with no overflow
  sigmoid,
  step,        // 1 above 0, and 0 at or below it
  silu,        // x * sigmoid(x), also called swish
  silu_slope,  // its derivative
};

DPDEMO_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// scale * function(x + shift)
struct Formula {
  Function function = Function::power;
  float exponent = 1;
  float scale = 1;
  float shift = 0;

  DPDEMO_HOST_DEVICE float operator()(float x) const { return scale * evaluate(x + shift); }

  DPDEMO_HOST_DEVICE float evaluate(float x) const {
    switch (function) {
      case Function::power: return powf(x, exponent);
      case Function::tanh: return tanhf(x);
      case Function::softplus: return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x)));
      case Function::sigmoid: return sigmoid(x);
      case Function::silu: return x * sigmoid(x);
      case Function::silu_slope: return sigmoid(x) * (1 + x * sigmoid(-x));
      case Function::step: break;
    }
    if (x > 0) return 1;
    return x <= 0 ? 0 : x;  // a NaN stays one
  }
};

}  // namespace dpdemo::op
