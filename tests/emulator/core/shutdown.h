#pragma once

namespace emulator {

// Gives queued work a few seconds to finish, once: a rank may leave before its last collective has run, and its peers
// still need its share. The limit lets a rank with a stuck stream exit.
void drain_streams();
void drain_streams_at_exit();

}  // namespace emulator
