#include "data/arrays/array_file.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/half.h"
#include "core/text.h"
#include "core/units.h"
#include "data/file_kind.h"

namespace dpdemo {
namespace {

constexpr int64_t longest_header = 64 * KiB;
constexpr int64_t most_values = int64_t{1} << 48;  // leaves room to multiply by a value's size
constexpr int64_t largest_fortran_array = GiB;

// What follows `'key':` in the header, or nothing.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return {};
  return header.substr(std::min(header.find_first_not_of(' ', colon + 1), header.size()));
}

struct Half {
  uint16_t bits;
  explicit operator double() const { return f16_to_float(bits); }
};

template <class Stored>
void convert(Bytes raw, std::span<double> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    Stored value;
    std::memcpy(&value, &raw[i * sizeof value], sizeof value);
    values[i] = static_cast<double>(value);
  }
}

struct Type {
  char kind;
  int bytes;
  void (*to_doubles)(Bytes, std::span<double>);
  uint8_t idx_code = 0;  // for those that IDX has
};

constexpr std::array<Type, 12> types{{{'b', 1, convert<uint8_t>},
                                      {'u', 1, convert<uint8_t>, 0x08},
                                      {'u', 2, convert<uint16_t>},
                                      {'u', 4, convert<uint32_t>},
                                      {'u', 8, convert<uint64_t>},
                                      {'i', 1, convert<int8_t>, 0x09},
                                      {'i', 2, convert<int16_t>, 0x0b},
                                      {'i', 4, convert<int32_t>, 0x0c},
                                      {'i', 8, convert<int64_t>},
                                      {'f', 2, convert<Half>},
                                      {'f', 4, convert<float>, 0x0d},
                                      {'f', 8, convert<double>, 0x0e}}};

const Type* find_type(char kind, int bytes) {
  const auto found =
      std::ranges::find_if(types, [&](const Type& type) { return type.kind == kind && type.bytes == bytes; });
  return found == types.end() ? nullptr : &*found;
}

}  // namespace

ArrayFile::ArrayFile(std::unique_ptr<Input> input, ArrayFormat format) : stream_(std::move(input)) {
  format == ArrayFormat::idx ? read_idx_header() : read_numpy_header();
  if (shape_.empty())
    fail(Failure::input, "'{}' holds a single number. Save an array with a row for each image.", name());
  int64_t values = 1;
  for (const int64_t size : shape_) {
    if (size == 0) fail(Failure::input, "'{}' holds no values. Use a file that has some.", name());
    if (size > most_values / values)
      fail(Failure::input, "'{}' is damaged: no file is as large as its header says. {}", name(),
           get_it_again);
    values *= size;
  }
  row_size_ = values / rows();
}

// Two zero bytes, a type's code, the number of dimensions, and each size. All numbers are big-endian.
void ArrayFile::read_idx_header() {
  std::array<uint8_t, 4> word{};
  stream_.read_exactly(word);
  if (word[0] != 0 || word[1] != 0)
    fail_other_kind(word, "an IDX file: it does not begin with two zero bytes");
  const auto type = std::ranges::find(types, word[2], &Type::idx_code);
  if (word[2] == 0 || type == types.end())
    fail_other_kind(word, fmt::format("an IDX file: there is no type {:#04x}", word[2]));
  kind_ = type->kind;
  value_bytes_ = type->bytes;
  big_endian_ = true;
  for (int dimensions = word[3]; dimensions > 0; --dimensions) {
    stream_.read_exactly(word);
    shape_.push_back(big_endian(word, 0, 4));
  }
}

// A mark, a version, the header's length, and the header as a Python dictionary.
void ArrayFile::read_numpy_header() {
  std::array<uint8_t, 12> start{};
  stream_.read(std::span(start).first(8));
  if (kind_of(start) != FileKind::npy) fail_other_kind(std::span(start).first(8), "an array from numpy.save");
  stream_.read_exactly(std::span(start).subspan(8, /*in version 1:*/ start[6] == 1 ? 2 : 4));
  const int64_t length = little_endian(start, 8, 4);
  if (length > longest_header) fail_header();
  std::vector<uint8_t> bytes(length);
  stream_.read_exactly(bytes);
  const std::string_view header = as_text(bytes);
  parse_type(value_of(header, "descr"));
  parse_shape(value_of(header, "shape"));
  fortran_order_ = value_of(header, "fortran_order").starts_with("True");
}

// Such as '<f4': the byte order, the kind and the size.
void ArrayFile::parse_type(std::string_view text) {
  if (text.size() < 5) fail_header();
  big_endian_ = text[1] == '>';
  kind_ = text[2];
  value_bytes_ = text[3] - '0';
  if (text[4] != text[0] || find_type(kind_, value_bytes_) == nullptr) {
    fail(Failure::input,
         "'{}' holds text, pickled objects or another type that is not plain numbers. Give the images one "
         "size and save numpy.stack(x). For labels, save numpy.unique(y, return_inverse=True)[1].",
         name());
  }
}

// Such as (60000, 28, 28) or (60000,).
void ArrayFile::parse_shape(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos) fail_header();
  for (std::string digits : split(text.substr(1, text.find(')') - 1), ',')) {
    if (digits.ends_with('L')) digits.pop_back();  // as Python 2 wrote
    if (digits.empty()) continue;
    int64_t size = -1;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, size).ptr != end || size < 0) fail_header();
    shape_.push_back(size);
  }
}

Bytes ArrayFile::read_raw_row() {
  expect(next_row_ < rows(), "an array has another row");
  row_.resize(row_size_ * value_bytes_);
  if (fortran_order_) {
    gather_fortran_row();
  } else {
    stream_.read_exactly(row_);
  }
  if (++next_row_ == rows()) stream_.expect_end();
  if (big_endian_ && value_bytes_ > 1) {
    for (auto value = row_.begin(); value != row_.end(); value += value_bytes_)
      std::reverse(value, value + value_bytes_);
  }
  return row_;
}

void ArrayFile::read_row(std::span<double> values) {
  expect(std::ssize(values) == row_size_, "there is room for a row");
  find_type(kind_, value_bytes_)->to_doubles(read_raw_row(), values);
  if (!std::ranges::all_of(values, [](double value) { return std::abs(value) <= FLT_MAX; })) {
    fail(Failure::input,
         "'{}' has NaN or infinity at index {}. Replace them, as numpy.nan_to_num(x, posinf=0, neginf=0) "
         "does.",
         name(), next_row_ - 1);
  }
}

// NumPy saves a transposed array, and pandas' values, with the first index running fastest.
void ArrayFile::gather_fortran_row() {
  const int64_t bytes = rows() * std::ssize(row_);
  if (bytes > largest_fortran_array) {
    fail(Failure::input,
         "'{}' is in Fortran's order, which has a limit of {}. Save numpy.ascontiguousarray of it.", name(),
         format_bytes(largest_fortran_array));
  }
  while (std::ssize(whole_) < bytes) {  // by pieces, so that a header that lies takes no memory
    const int64_t piece = std::min(bytes - std::ssize(whole_), MiB);
    whole_.resize(whole_.size() + piece);
    stream_.read_exactly(std::span(whole_).last(piece));
  }
  for (int64_t i = 0; i < row_size_; ++i) {
    int64_t at = 0;
    int64_t rest = i;
    for (size_t axis = shape_.size() - 1; axis > 0; rest /= shape_[axis--])
      at = at * shape_[axis] + rest % shape_[axis];
    std::copy_n(&whole_[(at * rows() + next_row_) * value_bytes_], value_bytes_, &row_[i * value_bytes_]);
  }
}

void ArrayFile::fail_other_kind(Bytes already_read, std::string_view expected) {
  std::array<uint8_t, telling_bytes> start{};
  std::ranges::copy(already_read, start.begin());
  stream_.read(std::span(start).subspan(already_read.size()));
  if (const auto kind = unreadable_kind(start)) fail(Failure::input, "'{}' is {}", name(), *kind);
  fail(Failure::input, "'{}' is not {}. {}", name(), expected, get_it_again);
}

void ArrayFile::fail_header() const {
  fail(Failure::input, "'{}' has a header that dpdemo cannot read. Save a plain array with numpy.save.",
       name());
}

}  // namespace dpdemo
