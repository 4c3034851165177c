#include "core/text.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/disk.h"
#include "core/error.h"
#include "core/units.h"

namespace dpdemo {
namespace {

constexpr int64_t largest_text_file = MiB;

std::string utf16_to_utf8(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    const auto first = static_cast<uint8_t>(bytes[at]);
    const auto second = static_cast<uint8_t>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    const int tail = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
    text += static_cast<char>(tail == 0 ? code : (0xff80U >> tail) | code >> (6 * tail));
    for (int part = tail - 1; part >= 0; --part)
      text += static_cast<char>(0x80 | (code >> (6 * part) & 0x3f));
  }
  return text;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;
       text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

}  // namespace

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

  const bool big_endian = text.starts_with("\xfe\xff");
  if (big_endian || text.starts_with("\xff\xfe")) text = utf16_to_utf8(text, big_endian);
  text = replace_all(replace_all(text, "\xef\xbb\xbf", ""), "\xc2\xa0", " ");
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

void write_text_file(const std::filesystem::path& path, std::string_view text) {
  const Temporary partial(path.string() + ".partial");
  std::ofstream file(partial.path(), std::ios::binary);
  file << text;
  file.close();
  if (!file) fail(Failure::internal, "cannot write {}: {}", path.string(), std::strerror(errno));
  rename_durably(partial.path(), path);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    const std::string_view piece = text.substr(start, end - start);
    const size_t first = piece.find_first_not_of(" \t");
    pieces.emplace_back(first == std::string_view::npos
                            ? ""
                            : piece.substr(first, piece.find_last_not_of(" \t") + 1 - first));
    start = end + 1;
  }
  return pieces;
}

}  // namespace dpdemo
