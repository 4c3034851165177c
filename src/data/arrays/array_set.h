#pragma once

#include "data/arrays/array_file.h"
#include "data/dataset.h"
#include "data/file_tree.h"

namespace dpdemo {

// The IDX or NumPy files of one data set. A part with no images is absent.
struct ArraySet {
  struct Part {
    const FileTree::Entry* images = nullptr;
    const FileTree::Entry* labels = nullptr;
  };

  ArrayFormat format = ArrayFormat::idx;
  Part train;
  Part test;
};

// If the request needs labels, each part has them.
Dataset read_array_set(const FileTree& tree, const ArraySet& set, const DataRequest& request);

}  // namespace dpdemo
