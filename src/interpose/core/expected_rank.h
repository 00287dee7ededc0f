#pragma once

namespace whyhang::interpose {

// Whether others will wait for this process: the environment gives it a rank among several, and it is neither a
// launcher that has inherited that nor a rank's helper, such as a loader's worker.
bool is_expected_rank();

}  // namespace whyhang::interpose
