// The words that rules share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

// "1 parameter", "2 parameters"
std::string count_of(std::size_t count, std::string_view noun);
// "a, b, c, d and 3 more"
std::string list_some(const std::vector<std::string>& items);
// The verb that agrees with these ranks.
std::string_view agree(const Ranks& ranks, std::string_view singular, std::string_view plural);
// "device 1", "devices 0-2", by the ordinal or else by the rank in the communicator
std::string name_devices(const std::vector<const Member*>& members);
// "train.py:41"
std::string name_site(const Site& site);

// "barrier", "all_reduce of bucket 0", "send to rank 2"
std::string name_call(const Party& party);
std::string name_call_and_group(const Party& party);
// "ranks 0, 2 waited 60 s in barrier", of those at the line of the longest wait.
std::string describe_waiters(const Parties& waiters);
// The call with its arguments: "all_reduce(float32[8], SUM)".
std::string spell_call(const Party& party);
// "rank 1 exited with status 0"
std::string describe_life(const Ranks& ranks, const Process& process);

}  // namespace whyhang
