#pragma once

#include "data/dataset.h"
#include "data/file_tree.h"

// Data sets with a file for each image or recording. Memory holds the files' names and labels, and a file is
// decoded each time that it is read.
namespace dpdemo {

struct MediaFiles {
  Preprocessing::Kind kind = Preprocessing::Kind::image;
  std::vector<const FileTree::Entry*> files;
};

// The tree's images or its recordings, whichever are more. A file counts by its content, or else by its name,
// so that a damaged one is reported and not passed over.
MediaFiles find_media(const FileTree& tree, const DataRequest& request);

// Checks every file, and chooses the preprocessing.
Dataset open_media(const std::shared_ptr<const FileTree>& tree, const MediaFiles& media,
                   const DataRequest& request);

}  // namespace dpdemo
