#pragma once

#include <string>
#include <string_view>
#include <vector>

// What the names of folders and files mean, as publishers of data sets use them.
namespace dpdemo {

enum class Part { none, train, validation, test };

// The part that a word of the name stands for, as in "Train", "training_set", "seg_test" or "val2017".
Part part_named(std::string_view name);
// Whether the name says nothing else. "test_images" does not, and "test_tube" does.
bool names_only_a_part(std::string_view name);
// "dev", "eval" and "holdout", which give way to "val" and "test".
bool is_rare_part_name(std::string_view name);
// A part's name that may as well be a vehicle's, a verdict or a person's.
bool is_everyday_word(std::string_view name);
// That of the first folder on the path that names one.
Part part_on_path(std::string_view path);

// "images", "data": a folder for samples of any class.
bool is_container_name(std::string_view name);
// "masks", "annotations".
bool is_annotation_name(std::string_view name);
// "fold3", "images_part_1": one of the pieces into which a set was cut.
bool is_piece_name(std::string_view name);

bool is_digits(std::string_view text);
// "3" for "3.0", "3,00" and "3e+00", as pandas, spreadsheets and NumPy write it. Other text stays as it is.
std::string plain_number(const std::string& text);

// In lower case and without the dot, or empty.
std::string extension_of(std::string_view path);
bool is_picture_extension(std::string_view extension);
bool is_recording_extension(std::string_view extension);
// Of an image or a recording in a format that has no decoder here.
bool is_unread_extension(std::string_view extension);
// The file's name, without an extension of those three kinds.
std::string_view media_stem(std::string_view path);

}  // namespace dpdemo
