#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// The files that experiments need. They are generated, so nothing has to be downloaded.
namespace dpdemo::claims {

// A network for `shapes` whose memory is nearly all weights: six dense layers of this width, behind two small
// convolutions. Returns the file's name.
std::string write_wide_network(const std::filesystem::path& folder, int width);

// An IDX set with only some of the figures of `shapes`, and so many of each.
void write_shapes_task(const std::filesystem::path& folder, const std::vector<std::string>& figures,
                       int training_images, int test_images);

// A folder for each class of `shapes`, with a few PNG files of this size.
void write_shapes_pictures(const std::filesystem::path& folder, int side);

// A cards file with copies of the card `like` that differ only in their memory's bandwidth. `shares` are of
// its own. Returns their names.
std::vector<std::string> write_slower_cards(const std::filesystem::path& file, std::string_view like,
                                            const std::vector<double>& shares);

}  // namespace dpdemo::claims
