#include "core/text.h"

#include <iconv.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>

#include "core/disk.h"
#include "core/error.h"
#include "core/units.h"

namespace dpdemo {
namespace {

constexpr int64_t largest_text_file = MiB;

struct Converted {
  std::string text;
  size_t bytes_read = 0;  // it stops before the first that are not in the encoding
};

Converted convert_encoding(std::string_view bytes, const char* from, const char* to) {
  iconv_t opened = iconv_open(to, from);
  expect(reinterpret_cast<intptr_t>(opened) != -1, "the C library converts between UTF-8 and UTF-16");
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(2 * bytes.size(), '\0');    // neither encoding is more than twice as long as the other
  char* in = const_cast<char*>(bytes.data());  // iconv only reads it
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  const bool whole = iconv(converter.get(), &in, &in_left, &out, &out_left) != static_cast<size_t>(-1);
  expect(whole || errno == EILSEQ || errno == EINVAL, "converted text has room");
  text.resize(text.size() - out_left);
  return {std::move(text), bytes.size() - in_left};
}

}  // namespace

bool is_utf16(std::string_view bytes) {
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

std::string from_utf16(std::string_view bytes, const std::string& file) {
  Converted converted = convert_encoding(bytes, bytes.starts_with('\xff') ? "UTF-16LE" : "UTF-16BE", "UTF-8");
  // One byte may be left over: the line end that a shell has added.
  if (bytes.size() - converted.bytes_read > 1) {
    fail(Failure::input, "{} begins as UTF-16, but byte {} is not. Save it as UTF-8.", file,
         converted.bytes_read + 1);
  }
  return std::move(converted.text);
}

std::string escape_non_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = convert_encoding(bytes, "UTF-8", "UTF-16LE").bytes_read;
    text += bytes.substr(0, valid);
    if (valid == bytes.size()) return text;
    text += fmt::format("\\x{:02x}", static_cast<uint8_t>(bytes[valid]));
    bytes.remove_prefix(valid + 1);
  }
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;
       text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

std::string read_text_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(largest_text_file + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad())
    fail(Failure::input, "cannot read {}: {}", path.string(), std::strerror(errno));
  if (file.gcount() > largest_text_file) {
    fail(Failure::input, "{} is larger than {}, the limit for a text file. Is it the right one?",
         path.string(), format_bytes(largest_text_file));
  }
  text.resize(file.gcount());

  if (is_utf16(text)) text = from_utf16(text, path.string());
  text = replace_all(replace_all(text, "\xef\xbb\xbf", ""), "\xc2\xa0", " ");
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

void write_text_file(const std::filesystem::path& path, std::string_view text) {
  const Temporary partial(path.string() + ".partial");
  std::ofstream file(partial.path(), std::ios::binary);
  file << text;
  file.close();
  if (!file) fail_to_write(path, errno);
  rename_durably(partial.path(), path);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    pieces.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

}  // namespace dpdemo
