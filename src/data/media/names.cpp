#include "data/media/names.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/text.h"
#include "data/file_tree.h"

namespace dpdemo {
namespace {

// `list` has blanks between its words.
bool is_listed(std::string_view word, std::string_view list) {
  for (size_t start = 0; start < list.size();) {
    const size_t end = std::min(list.find(' ', start), list.size());
    if (list.substr(start, end - start) == word) return true;
    start = end + 1;
  }
  return false;
}

// "myTrain_set2" has my, train and set.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char last = 0;  // 0 between words
  for (const char letter : name) {
    const bool upper = letter >= 'A' && letter <= 'Z';
    if (!upper && !(letter >= 'a' && letter <= 'z') && static_cast<unsigned char>(letter) < 128) {
      last = 0;
      continue;
    }
    if (last == 0 || (upper && last >= 'a' && last <= 'z')) words.emplace_back();
    words.back() += lower_case({&letter, 1});
    last = letter;
  }
  return words;
}

bool is_filler(std::string_view word) {
  return is_listed(word,
                   "set sets data dataset image images img imgs pics pictures photos audio dir folder files "
                   "split samples final");
}

// A filler may be joined to it, as in "trainset".
Part part_of_word(std::string_view word) {
  for (size_t end = word.size(); end >= 3; --end) {
    if (end < word.size() && !is_filler(word.substr(end))) continue;
    const std::string_view stem = word.substr(0, end);
    if (is_listed(stem, "train training trainval")) return Part::train;
    if (is_listed(stem, "val valid validate validation dev eval evaluation")) return Part::validation;
    if (is_listed(stem, "test testing holdout")) return Part::test;
  }
  return Part::none;
}

}  // namespace

Part part_named(std::string_view name) {
  Part found = Part::none;
  for (const std::string& word : words_of(name)) {
    const Part part = part_of_word(word);
    if (found == Part::train && part == Part::test) return Part::none;  // "train_test" holds both
    if (found == Part::none) found = part;
  }
  return found;
}

bool names_only_a_part(std::string_view name) {
  const auto says_no_more = [](const std::string& word) {
    return is_filler(word) || part_of_word(word) != Part::none;
  };
  return part_named(name) != Part::none && std::ranges::all_of(words_of(name), says_no_more);
}

bool is_rare_part_name(std::string_view name) {
  return std::ranges::any_of(words_of(name), [](const std::string& word) {
    return part_of_word(word) != Part::none && !word.starts_with("val") && !word.starts_with("test");
  });
}

bool is_everyday_word(std::string_view name) {
  return is_listed(lower_case(name), "train training valid val dev");
}

Part part_on_path(std::string_view path) {
  for (size_t end = path.find('/'); end != std::string_view::npos; end = path.find('/')) {
    if (const Part part = part_named(path.substr(0, end)); part != Part::none) return part;
    path.remove_prefix(end + 1);
  }
  return Part::none;
}

bool is_container_name(std::string_view name) {
  return is_listed(lower_case(name), "images imgs img jpegimages data dataset audio wavs");
}

bool is_annotation_name(std::string_view name) {
  return is_listed(lower_case(name),
                   "annotations masks segmentations segmentationclass segmentationobject trimaps labels");
}

bool is_piece_name(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  return !words.empty() && is_digits(name.substr(name.size() - 1)) &&
         is_listed(words.back(), "fold part shard batch chunk split images");
}

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string plain_number(const std::string& text) {
  const size_t point = text.find_first_of(".,");
  // Three digits after a point may be thousands, and "1e5" may be a name.
  const bool decimals = point != std::string::npos && text.size() - point != 4;
  if (!decimals && text.find('+') == std::string::npos) return text;
  const std::string number = replace_all(text, ",", ".");
  double value = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), value);
  const bool whole = value == std::floor(value) && std::abs(value) < 1e15;
  return error == std::errc() && end == number.data() + number.size() && whole
             ? std::to_string(std::llround(value))
             : text;
}

std::string extension_of(std::string_view path) {
  const size_t dot = path.find_last_of("./");
  return dot == std::string_view::npos || path[dot] == '/' ? "" : lower_case(path.substr(dot + 1));
}

bool is_picture_extension(std::string_view extension) {
  return is_listed(extension, "jpg jpeg png bmp tif tiff webp");
}

bool is_recording_extension(std::string_view extension) { return is_listed(extension, "wav flac"); }

bool is_unread_extension(std::string_view extension) {
  return is_listed(extension,
                   "gif heic heif avif jxl jp2 ppm pgm pbm pnm tga psd svg ico exr dcm fits dng cr2 nef arw "
                   "mp3 ogg opus m4a aac wma aif aiff au mp4 mov avi webm");
}

std::string_view media_stem(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  const std::string extension = extension_of(path);
  if (is_picture_extension(extension) || is_recording_extension(extension) || is_unread_extension(extension))
    path.remove_suffix(extension.size() + 1);
  return path;
}

}  // namespace dpdemo
