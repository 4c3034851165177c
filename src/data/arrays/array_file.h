#pragma once

#include "core/tensor_type.h"
#include "data/input.h"

namespace dpdemo {

enum class ArrayFormat { idx, numpy };  // IDX is MNIST's

// One array, read row by row. Both formats are a header with the type and the shape, and then the values.
// Opening reads the header alone, so that all of a set's files can be checked before any is inflated.
class ArrayFile {
 public:
  ArrayFile(std::unique_ptr<Input> input, ArrayFormat format);

  const std::string& name() const { return stream_.name(); }
  bool gzipped() const { return stream_.gzipped(); }
  const Shape& shape() const { return shape_; }  // of at least one dimension
  int64_t rows() const { return shape_[0]; }
  int64_t row_size() const { return row_size_; }
  bool holds_bytes() const { return kind_ == 'u' && value_bytes_ == 1; }

  // The next row, as it is stored or as numbers. NaN and infinity are refused.
  Bytes read_raw_row();
  void read_row(std::span<double> values);

 private:
  void read_idx_header();
  void read_numpy_header();
  void parse_type(std::string_view text);
  void parse_shape(std::string_view text);
  void gather_fortran_row();
  [[noreturn]] void fail_other_kind(Bytes already_read, std::string_view expected);
  [[noreturn]] void fail_header() const;

  ByteStream stream_;
  char kind_ = 0;  // NumPy's letter: b, i, u or f
  int value_bytes_ = 0;
  bool big_endian_ = false;
  bool fortran_order_ = false;
  Shape shape_;
  int64_t row_size_ = 1;
  int64_t next_row_ = 0;
  std::vector<uint8_t> row_;
  std::vector<uint8_t> whole_;  // in Fortran's order a row is spread over the whole file
};

}  // namespace dpdemo
