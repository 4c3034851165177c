#include "estimate/measured_roofline.h"

namespace dpdemo {
namespace {

double rate_of(double seconds) { return seconds > 0 ? 1 / seconds : unlimited; }

}  // namespace

Roofline measured_roofline(const MeasuredRates& rates) {
  Roofline roofline{.fp32_flops = rates.matrix_flops,
                    .narrow_flops = rates.matrix_flops,
                    .bytes = rates.memory_bytes,
                    .launch_seconds = rates.launch_seconds,
                    .filter_weights = rates.filter_weights};

  // What the memory's bandwidth leaves of batch norm's time is spent on the values.
  roofline.values =
      rate_of(static_cast<double>(rates.value_bytes) * (1 / rates.batch_norm_bytes - 1 / rates.memory_bytes));

  // Only Winograd's method beats the matrix rate. What its products leave of the time is spent on transforms.
  if (rates.convolution_flops > rates.matrix_flops) {
    const double flops_per_value = 9 * static_cast<double>(rates.channels);  // of the input and the output
    roofline.winograd_values =
        rate_of(flops_per_value * (1 / rates.convolution_flops - 1 / (winograd_saving * rates.matrix_flops)));
  }
  return roofline;
}

}  // namespace dpdemo
