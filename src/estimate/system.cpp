#include "estimate/system.h"

#include <algorithm>

#include "plan/cost.h"

namespace dpdemo {
namespace {

// Masks do not count: they are a bit for each value.
double values_moved(const Instruction& instruction) {
  int64_t values = 0;
  for_each_operand(instruction, [&](const View& view, bool /*written*/) {
    if (view.dtype != DType::u8) values += view.elements();
  });
  return static_cast<double>(values);
}

// A product is shared out by its outputs. A filter's gradient has few, so its sum over the images is too.
double occupancy(const Instruction& product, const Roofline& roofline) {
  int64_t outputs = product[op::result].elements();
  if (std::holds_alternative<op::ConvWeightGrad>(std::get<Op>(product.action)))
    outputs = std::max(outputs, product[op::ConvWeightGrad::dy].elements());
  return std::min(1.0, static_cast<double>(outputs) / roofline.full_outputs);
}

// Fewer multiplications, but on whole tiles, and every value is transformed on its way in or out. So is each
// 3x3 filter, at the cost of a tile. The gain is small with few channels, small images or few images. It
// takes for ever where the method does not apply.
double winograd_seconds(const Instruction& product, const ConvolutionOp& conv, double peak,
                        const Roofline& roofline) {
  const TensorType& w = product[conv.w];
  const int64_t stride = conv.slide.stride.h;
  const bool plain =
      conv.slide.is_plain() && w.shape[1] == w.shape[2] && w.channels() == product[conv.x].channels();
  if (roofline.winograd_values == 0 || !plain || stride > 2 || w.shape[1] != 2 + stride) return unlimited;
  const double saving = stride == 1 ? winograd_saving : strided_winograd_saving;
  const int64_t inputs = stride * stride * product[conv.x].channels();  // for each pixel of the output
  const Shape& y = product[conv.y].shape;
  const auto pixels =
      static_cast<double>(y[0] * round_up(y[1], winograd_tile) * round_up(y[2], winograd_tile));
  const double flops = pixels * static_cast<double>(2 * w.elements()) / saving;
  const auto filters = static_cast<double>(inputs * product[conv.y].channels());
  const double values = pixels * static_cast<double>(inputs + product[conv.y].channels()) +
                        filters * winograd_tile * winograd_tile;
  return flops / peak + values / roofline.winograd_values;
}

// A ring passes every part on to each other member once, or twice to sum and then spread it.
int hops(Collective::Kind kind, int members) {
  return (kind == Collective::Kind::all_reduce ? 2 : 1) * (members - 1);
}

}  // namespace

double seconds_for(const Instruction& instruction, const DeviceModel& device) {
  if (std::holds_alternative<Mark>(instruction.action)) return 0;
  const Work work = work_of(instruction);
  if (std::holds_alternative<Transfer>(instruction.action))
    return device.host.hop_seconds + work.bytes / device.host.bytes;

  // The roofline: arithmetic and memory work at the same time, and the slower one decides.
  const Roofline& roofline = device.roofline;
  const double memory = work.bytes / roofline.bytes + values_moved(instruction) / roofline.values;
  if (work.flops == 0) return roofline.launch_seconds + memory;
  const double peak =
      instruction.in.front().dtype == DType::f32 ? roofline.fp32_flops : roofline.narrow_flops;
  double arithmetic = work.flops / (peak * occupancy(instruction, roofline));
  if (const auto conv = as_convolution(std::get<Op>(instruction.action))) {
    const double packing = static_cast<double>(instruction[conv->w].elements()) / roofline.filter_weights;
    arithmetic = std::min(arithmetic + packing, winograd_seconds(instruction, *conv, peak, roofline));
  }
  return roofline.launch_seconds + std::max(memory, arithmetic);
}

double bytes_on_the_wire(Collective::Kind kind, double bytes, int members) {
  if (kind == Collective::Kind::send || kind == Collective::Kind::receive) return bytes;
  return hops(kind, members) * bytes / members;
}

double seconds_for(Collective::Kind kind, double bytes, const Group& members, const System& system) {
  const std::optional<int> island = system.devices[members[0]].island;
  const bool on_nvlink =
      island && std::ranges::all_of(members, [&](int rank) { return system.devices[rank].island == island; });
  Wire slowest;  // a ring is as fast as its slowest part
  for (const int rank : members) {
    const Wire& wire = on_nvlink ? system.devices[rank].nvlink : system.devices[rank].peers;
    slowest = {std::min(slowest.bytes, wire.bytes), std::max(slowest.hop_seconds, wire.hop_seconds)};
  }
  const int count = static_cast<int>(members.size());
  return hops(kind, count) * slowest.hop_seconds + bytes_on_the_wire(kind, bytes, count) / slowest.bytes;
}

}  // namespace dpdemo
