#pragma once

#include <optional>

#include "data/dataset.h"
#include "data/file_tree.h"

// The formats that hold many images in one file. Each reader returns nothing if the tree has none of its
// files, and otherwise the images as they are stored: open_dataset resizes and splits them.
namespace dpdemo {

std::optional<Dataset> read_idx(const FileTree& tree, const DataRequest& request);
std::optional<Dataset> read_cifar(const FileTree& tree, const DataRequest& request);
// A .npz file is a zip of x_train.npy and the like, so a folder of those will do as well.
std::optional<Dataset> read_numpy(const FileTree& tree, const DataRequest& request);
std::optional<Dataset> read_csv(const FileTree& tree, const DataRequest& request);

// For a tree of one file, whose name says nothing.
bool looks_like_cifar(Input& file);
Dataset read_lone_cifar(const FileTree& tree, const DataRequest& request);
Dataset read_lone_csv(const FileTree& tree, const DataRequest& request);

}  // namespace dpdemo
