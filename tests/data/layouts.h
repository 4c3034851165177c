#pragma once

#include <algorithm>

#include "core/text.h"
#include "data/summary.h"
#include "data/writers.h"
#include "tests/data/data_files.h"

// Small folders of images, and what becomes of them.
namespace dpdemo {

// A flat grey PNG, whose shade tells which file was read.
inline std::string png(int shade, int height = 4, int width = 4) {
  return encode_png({height, width, 1}, Pixels(height * width, shade));
}

class Layout : public FileTest {
 protected:
  // The images get the shades 1, 2, 3 and so on. Any earlier set is removed.
  void make(const std::vector<std::string>& images, const Files& others = {}) {
    std::filesystem::remove_all(folder_ / "set");
    for (size_t i = 0; i < images.size(); ++i) write("set/" + images[i], png(static_cast<int>(i) + 1));
    for (const auto& [name, bytes] : others) write("set/" + name, bytes);
    request_ = {.source = folder_ / "set"};
  }

  Dataset open() const { return open_dataset(request_); }

  // "cat:1 dog:2 | dog:3" has the training images' classes and shades, and then the test images'.
  std::string read() const {
    const Dataset data = open();
    std::vector<std::string> words;
    for (const Images* images : {data.train.get(), data.test.get()}) {
      if (images != nullptr && images == data.test.get()) words.emplace_back("|");
      for (int64_t i = 0; images != nullptr && i < images->size(); ++i) {
        words.push_back(data.classes[images->label(i)]);
        if (data.preprocessing.kind == Preprocessing::Kind::image)
          words.back() += ':' + std::to_string(image(data, *images, i)[0]);
      }
    }
    std::string text;
    for (const std::string& word : words) text += (text.empty() ? "" : " ") + word;
    return text;
  }

  void expect_refusal(const std::string& cause, const std::string& advice = "") const {
    expect_refused([&] { open(); }, cause, advice);
  }

  // Expects a refusal with that advice, and does as it says: "--labels names", or "--labels '" for a path.
  void follow(const std::string& advice) {
    try {
      open();
      ADD_FAILURE() << "accepted, where the expected advice was " << advice;
    } catch (const Error& error) {
      const std::string message = error.what();
      const size_t at = message.find(advice);
      ASSERT_NE(at, std::string::npos) << message;
      const size_t end = at + advice.size();
      const std::string value = advice.ends_with('\'') ? message.substr(end, message.find('\'', end) - end)
                                                       : split(advice, ' ').back();
      if (advice == "--skip-bad") {
        request_.skip_bad = true;
      } else {
        (advice.starts_with("--data") ? request_.source : request_.labels) = value;
      }
    }
  }

  DataRequest request_;
};

}  // namespace dpdemo
