#pragma once

#include <optional>

#include "data/arrays/array_file.h"
#include "data/file_tree.h"
#include "data/formats.h"

// The formats that hold many images in one file. Each reader returns nothing if the tree has none of its
// files, and otherwise the images as they are stored: open_dataset resizes and splits them.
namespace dpdemo {

// Files named as MNIST's or as Keras' are. A .npz file is a zip of x_train.npy and the like, so a folder of
// those will do as well.
std::optional<Found> read_plain_arrays(const FileTree& tree, const DataRequest& request, ArrayFormat format);
// IDX or NumPy files whose names say more, such as EMNIST's. Fails if there are several sets.
std::optional<Found> read_named_arrays(const FileTree& tree, const DataRequest& request);
// The set to which one such file belongs.
std::optional<Found> read_arrays_beside(const std::filesystem::path& file, const DataRequest& request);

std::optional<Dataset> read_cifar(const FileTree& tree, const DataRequest& request);
std::optional<Dataset> read_csv(const FileTree& tree, const DataRequest& request);

// For a tree of one file, whose name says nothing.
bool looks_like_cifar(Input& file);
Dataset read_lone_cifar(const FileTree& tree, const DataRequest& request);
Dataset read_lone_csv(const FileTree& tree, const DataRequest& request);

}  // namespace dpdemo
