// Blend and its transpose. As in pooling.cu, a thread makes one pack of the tensor that is written, so the
// gradient gathers from the outputs that read a pixel.
#include "kernels/launch.cuh"
#include "kernels/place.cuh"

namespace dpdemo::kernels {

// The pixels that go into a written one, along one axis.
struct Mixed {
  op::Mixing mixing;
  bool transposed;

  __device__ int side() const { return transposed ? mixing.outputs : mixing.inputs; }
  __device__ op::Mixing::Range range(int written) const {
    return transposed ? mixing.readers(written) : mixing.sources(written);
  }
  __device__ float weight(int written, int read) const {
    return mixing.weight(transposed ? read : written, transposed ? written : read);
  }
};

template <class T, class Width>
__global__ void blend_kernel(Written written, int64_t images, Mixed down, Mixed across, const T* from,
                             T* to) {
  const Place out(written);
  if (out.image >= images) return;
  const Width width(out.channels - out.channel);
  const op::Mixing::Range rows = down.range(out.row);
  const op::Mixing::Range columns = across.range(out.column);

  Floats sum{};
  for (int row = rows.first; row < rows.end; ++row) {
    const float row_weight = down.weight(out.row, row);
    fetch_ahead<2>(
        columns.first, columns.end, 1,
        [&](int column) { return load(from + out.at(down.side(), across.side(), row, column), width); },
        [&](int column, const Pack<T>& pack) {
          const float weight = row_weight * across.weight(out.column, column);
          const Floats values = widen(pack);
          for (int i = 0; i < pack_size; ++i) sum[i] += weight * values[i];
        });
  }
  store(to + out.at(written.height.value, written.width.value, out.row, out.column), sum, width);
}

cudaError_t blend(const Queue& queue, Pooling p, const op::Mixing& rows, const op::Mixing& columns, Data from,
                  Data to, bool transposed) {
  const Written written(p, p.out_height, p.out_width);
  return with_type_and_width(p.type, p.channels, [&]<class T, class Width>() {
    return launch(blend_kernel<T, Width>, queue, written.grid(p.images), written, p.images,
                  Mixed{rows, transposed}, Mixed{columns, transposed}, from, to);
  });
}

}  // namespace dpdemo::kernels
