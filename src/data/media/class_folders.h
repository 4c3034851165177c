#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/file_tree.h"
#include "data/media/names.h"

namespace dpdemo {

using Entries = std::vector<const FileTree::Entry*>;

struct NamedFile {
  const FileTree::Entry* file = nullptr;
  std::string label;
  Part part = Part::none;
};

struct ClassFolders {
  std::vector<NamedFile> files;
  std::string train_folder;  // which holds the class folders: "" or "pets/train/"
  std::string test_folder;   // empty if there is none
  // If the folders may not be the classes: why, and what to do, in sentences.
  std::string doubt;
};

// Works out from their paths alone which files are for training, which for testing, and of what class.
ClassFolders sort_into_classes(const FileTree& tree, const Entries& files, const DataRequest& request);

}  // namespace dpdemo
