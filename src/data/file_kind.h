#pragma once

#include <optional>
#include <string_view>

#include "data/input.h"

// What a file is, by its first bytes. Names mislead: many a .jpg is a PNG, or a web page.
namespace dpdemo {

// Enough of a file's start for the functions here.
inline constexpr int64_t telling_bytes = 512;

enum class FileKind { other, jpeg, png, bmp, tiff, webp, wav, flac, zip, npy };

FileKind kind_of(Bytes start);

inline bool is_picture(FileKind kind) { return kind >= FileKind::jpeg && kind <= FileKind::webp; }
inline bool is_recording(FileKind kind) { return kind == FileKind::wav || kind == FileKind::flac; }

// For files that people try and dpdemo does not read: what it is and what to do, as in "a GIF. Convert ...".
std::optional<std::string_view> unreadable_kind(Bytes start);

// The unsigned number in `count` bytes, which the caller has found to be there.
uint32_t little_endian(Bytes bytes, size_t at, int count);
uint32_t big_endian(Bytes bytes, size_t at, int count);

}  // namespace dpdemo
