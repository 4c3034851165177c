#include <zip.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>

#include "core/error.h"
#include "core/units.h"
#include "data/file.h"
#include "data/file_tree.h"

namespace dpdemo {
namespace {

struct ZipError : zip_error_t {
  ZipError() { zip_error_init(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

// libzip's own way to read a file moves the descriptor's offset, which forked ranks would share. This keeps
// the offset in each process's memory.
class ZipSource {
 public:
  explicit ZipSource(const std::filesystem::path& path)
      : file_(path, File::Mode::read), size_(file_.size()) {}

  static zip_int64_t callback(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& source = *static_cast<ZipSource*>(self);
    try {
      return source.obey(command, data, length);
    } catch (const Error&) {  // an exception must not pass through C
      zip_error_set(&source.error_, ZIP_ER_READ, EIO);
      return -1;
    }
  }

 private:
  zip_int64_t obey(zip_source_cmd_t command, void* data, zip_uint64_t length) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_OPEN: return offset_ = 0;
      case ZIP_SOURCE_TELL: return offset_;
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&error_, data, length);
      case ZIP_SOURCE_CLOSE:
      case ZIP_SOURCE_FREE: return 0;
      case ZIP_SOURCE_READ: {
        const size_t count = std::min<zip_uint64_t>(length, size_ - offset_);
        file_.read(offset_, {static_cast<std::byte*>(data), count});
        offset_ += static_cast<int64_t>(count);
        return static_cast<int64_t>(count);
      }
      case ZIP_SOURCE_SEEK: {
        const int64_t offset = zip_source_seek_compute_offset(offset_, size_, data, length, &error_);
        if (offset < 0) return -1;
        offset_ = offset;
        return 0;
      }
      case ZIP_SOURCE_STAT: {
        auto* status = static_cast<zip_stat_t*>(data);
        status->size = size_;
        status->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      }
      default: zip_error_set(&error_, ZIP_ER_OPNOTSUPP, 0); return -1;
    }
  }

  File file_;
  int64_t size_;
  int64_t offset_ = 0;
  ZipError error_;
};

// An archive serves one thread at a time. Decoding takes far longer than reading, and is outside the lock.
class ZipInput final : public Input {
 public:
  ZipInput(std::string name, zip_t* archive, std::mutex& mutex, const FileTree::Entry& entry)
      : Input(std::move(name)), archive_(archive), mutex_(mutex), entry_(entry) {}
  ZipInput(const ZipInput&) = delete;
  ZipInput& operator=(const ZipInput&) = delete;
  ~ZipInput() override {
    const std::scoped_lock lock(mutex_);
    file_.reset();
  }

  int64_t size() const override { return entry_.bytes; }

  void read(int64_t offset, std::span<uint8_t> to) override {
    if (to.empty()) return;
    const std::scoped_lock lock(mutex_);
    if (!file_ || offset < position_) start();
    if (offset != position_) skip_to(offset);
    read_next(to);
    // libzip compares the checksum when it meets the end.
    if (std::array<uint8_t, 1> more{}; position_ == size() && zip_fread(file_.get(), more.data(), 1) != 0)
      refuse();
  }

 private:
  void start() {
    file_.reset(zip_fopen_index(archive_, entry_.zip_index, 0));
    position_ = 0;
    if (!file_) {
      fail(Failure::input, "cannot read '{}': {}. Unpack the zip, and give --data the folder.", name(),
           zip_strerror(archive_));
    }
  }

  // A compressed file has to be inflated on the way.
  void skip_to(int64_t offset) {
    zip_stat_t status;
    if (zip_stat_index(archive_, entry_.zip_index, 0, &status) == 0 && status.comp_method == ZIP_CM_STORE) {
      if (zip_fseek(file_.get(), offset, SEEK_SET) != 0) refuse();
      position_ = offset;
    }
    std::vector<uint8_t> unwanted;
    while (position_ < offset) {
      unwanted.resize(std::min(offset - position_, 64 * KiB));
      read_next(unwanted);
    }
  }

  void read_next(std::span<uint8_t> to) {
    if (zip_fread(file_.get(), to.data(), to.size()) != std::ssize(to)) refuse();
    position_ += std::ssize(to);
  }

  [[noreturn]] void refuse() const {
    fail(Failure::input, "'{}' is damaged: it does not unzip. {}", name(), get_it_again);
  }

  struct Close {
    void operator()(zip_file_t* file) const { zip_fclose(file); }  // only repeats errors that a read has seen
  };

  zip_t* archive_;
  std::mutex& mutex_;
  const FileTree::Entry& entry_;
  std::unique_ptr<zip_file_t, Close> file_;
  int64_t position_ = 0;
};

class ZipTree final : public FileTree {
 public:
  explicit ZipTree(const std::filesystem::path& path) : FileTree(path), source_(path) {
    ZipError error;
    zip_source_t* source = zip_source_function_create(ZipSource::callback, &source_, &error);
    expect(source != nullptr, "libzip makes a source");
    archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    if (!archive_) {
      zip_source_free(source);  // only an archive that has opened owns it
      if (zip_error_code_zip(&error) == ZIP_ER_MULTIDISK) {
        fail(Failure::input, "'{}' is one piece of a split zip. Unpack them all, and give --data the folder.",
             path.string());
      }
      fail(Failure::input, "'{}' begins as a zip, but does not open as one, and may be truncated. {}",
           path.string(), get_it_again);
    }
    std::vector<Entry> files;
    for (int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) add(i, files);
    set_files(std::move(files));
  }

  std::unique_ptr<Input> open(const Entry& file) const override {
    return std::make_unique<ZipInput>(name(file), archive_.get(), mutex_, file);
  }
  bool on_disk() const override { return false; }

 private:
  void add(uint64_t index, std::vector<Entry>& files) {
    zip_stat_t status;
    if (zip_stat_index(archive_.get(), index, 0, &status) != 0 || status.size > uint64_t{1} << 50) {
      fail(Failure::input, "'{}' is damaged: its list of files is wrong. {}", root().string(), get_it_again);
    }
    if (status.encryption_method != ZIP_EM_NONE) {
      fail(Failure::input, "'{}' needs a password. Unpack it, and give --data the folder.", root().string());
    }
    std::string path = status.name;
    std::ranges::replace(path, '\\', '/');  // as some Windows programs write it
    path = std::filesystem::path(path).lexically_normal().relative_path();
    while (path.starts_with("../")) path.erase(0, 3);
    if (path.empty() || is_stray(path)) return;
    if (path.ends_with('/')) return add_folder(std::move(path));
    files.push_back({std::move(path), static_cast<int64_t>(status.size), index});
  }

  struct Discard {
    void operator()(zip_t* archive) const { zip_discard(archive); }
  };

  ZipSource source_;
  std::unique_ptr<zip_t, Discard> archive_;
  mutable std::mutex mutex_;
};

}  // namespace

std::shared_ptr<FileTree> open_zip(const std::filesystem::path& file) {
  return std::make_shared<ZipTree>(file);
}

}  // namespace dpdemo
