#include "data/file_kind.h"

#include <array>

#include "data/file.h"

namespace dpdemo {
namespace {

using namespace std::string_view_literals;

bool has(Bytes start, size_t at, std::string_view mark) {
  return start.size() >= at && as_text(start).substr(at).starts_with(mark);
}

struct Unreadable {
  size_t at;
  std::string_view mark;
  std::string_view advice;
};

constexpr const char* pickle =
    "a Python pickle, which dpdemo does not read. For CIFAR, download the binary version. Otherwise save the "
    "arrays with numpy.savez(FILE, x_train=..., y_train=..., x_test=..., y_test=...).";
constexpr const char* netpbm = "a PPM or PGM image. Convert it to PNG.";
constexpr const char* other_compression =
    "compressed with bzip2 or xz. Unpack it, and give --data what comes out.";
constexpr const char* other_archive = "an archive other than zip. Unpack it, and give --data the folder.";

constexpr std::array<Unreadable, 19> unreadable_kinds{{
    {0, "\x80\x02", pickle},
    {0, "\x80\x03", pickle},
    {0, "\x80\x04", pickle},
    {0, "\x80\x05", pickle},
    {0, "GIF8", "a GIF. Convert it to PNG."},
    {0, "P5\n", netpbm},
    {0, "P6\n", netpbm},
    {128, "DICM", "a DICOM image. Convert it to a 16-bit PNG."},
    {4, "ftyp", "HEIC, AVIF or MP4. Convert an image to JPEG, and a recording to WAV."},
    {0, "ID3", "an MP3 recording. Convert it to WAV or FLAC."},
    {0, "OggS", "an Ogg recording. Convert it to WAV or FLAC."},
    {257, "ustar", other_archive},
    {0, "7z\xbc\xaf", other_archive},
    {0, "Rar!", other_archive},
    {0, "BZh", other_compression},
    {1, "7zXZ", other_compression},
    {0, "MATLAB 5.0",
     "a MATLAB file. Read it with scipy.io.loadmat, and save its arrays with numpy.savez(FILE, x_train=..., "
     "y_train=...), with the images along x_train's first axis."},
    {1, "HDF", "an HDF5 file. Save its arrays with numpy.savez(FILE, x_train=..., y_train=...)."},
    {0, "PAR1", "a Parquet file. Save its images in a folder for each class."},
}};

}  // namespace

FileKind kind_of(Bytes start) {
  if (has(start, 0, "\xff\xd8\xff")) return FileKind::jpeg;
  if (has(start, 0, "\x89PNG")) return FileKind::png;
  // Text may begin with "BM" too, but has no zeros where a bitmap gives its header's length.
  if (has(start, 0, "BM") && has(start, 15, "\0\0\0"sv)) return FileKind::bmp;
  for (const std::string_view mark :
       {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {  // the last two are BigTIFF
    if (has(start, 0, mark)) return FileKind::tiff;
  }
  if (has(start, 0, "RIFF") && has(start, 8, "WEBP")) return FileKind::webp;
  if (has(start, 0, "R") && has(start, 8, "WAVE")) return FileKind::wav;  // RIFF, RIFX or RF64
  if (has(start, 0, "fLaC")) return FileKind::flac;
  if (has(start, 0, "PK\x03\x04") || has(start, 0, "PK\x05\x06")) return FileKind::zip;
  if (has(start, 0, "\x93NUMPY")) return FileKind::npy;
  return FileKind::other;
}

std::optional<std::string_view> unreadable_kind(Bytes start) {
  for (const Unreadable& kind : unreadable_kinds) {
    if (has(start, kind.at, kind.mark)) return kind.advice;
  }
  return mistaken_download(as_text(start));
}

uint32_t little_endian(Bytes bytes, size_t at, int count) {
  uint32_t number = 0;
  for (int i = count - 1; i >= 0; --i) number = number << 8 | bytes[at + i];
  return number;
}

uint32_t big_endian(Bytes bytes, size_t at, int count) {
  uint32_t number = 0;
  for (int i = 0; i < count; ++i) number = number << 8 | bytes[at + i];
  return number;
}

}  // namespace dpdemo
