#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace dpdemo {

// Reads a small file that a user wrote, as UTF-8 with '\n' line ends. It may have been saved with a
// byte-order mark, as UTF-16, with Windows' line ends or with no-break spaces. Fails with Failure::input.
std::string read_text_file(const std::filesystem::path& path);

// Replaces the file in one step, so that a failure leaves the old one whole.
void write_text_file(const std::filesystem::path& path, std::string_view text);

// Whether the bytes begin with UTF-16's byte-order mark.
bool is_utf16(std::string_view bytes);
// Such bytes as UTF-8, mark included. Fails with Failure::input, naming `file`.
std::string from_utf16(std::string_view bytes, const std::string& file);
// Writes each byte that is not UTF-8 as \xe9. Its encoding is unknown, and this keeps different names apart.
std::string escape_non_utf8(std::string_view bytes);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// Without the spaces and tabs around it.
constexpr std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
  return text;
}

// The pieces between separators, with the blanks around each taken off.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace dpdemo
