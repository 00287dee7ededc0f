// The one subscriber that CUPTI allows, and the callbacks that it has enabled.

#include "cupti/subscription.h"

#include <array>
#include <bitset>
#include <mutex>

#include "core/switches.h"
#include "cupti/callbacks.h"

using namespace emulator;
using namespace emulator::cupti;

namespace {

// More than any domain has.
constexpr size_t kMaxIds = 2048;
using Ids = std::bitset<kMaxIds>;

struct Subscriber {
  Listener listener;
  std::array<Ids, CUPTI_CB_DOMAIN_SIZE> enabled;
};

std::mutex mutex;
Subscriber subscriber;
// A new one for each subscription, so that a stale handle is recognised.
uintptr_t last_handle = 0;

std::string_view fault() { return switches::kCupti.choice({"held", "no-driver"}); }

template <typename Change>
CUptiResult change_subscriber(CUpti_SubscriberHandle handle, Change change) {
  if (const CUptiResult error = check_driver()) return error;
  std::lock_guard lock(mutex);
  if (!subscriber.listener.function || reinterpret_cast<uintptr_t>(handle) != last_handle) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  change();
  return CUPTI_SUCCESS;
}

bool is_domain(CUpti_CallbackDomain domain) {
  return domain > CUPTI_CB_DOMAIN_INVALID && domain < CUPTI_CB_DOMAIN_SIZE;
}
Ids all_or_none(uint32_t enable) { return enable ? Ids().set() : Ids(); }

}  // namespace

Listener cupti::listener_for(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  std::lock_guard lock(mutex);
  return subscriber.enabled.at(domain)[id] ? subscriber.listener : Listener{};
}

CUptiResult cupti::check_driver() {
  if (fault() != "no-driver") return CUPTI_SUCCESS;
  return CUDA_VERSION >= 13000 ? CUPTI_ERROR_UNKNOWN : CUPTI_ERROR_NOT_INITIALIZED;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data) {
  if (const CUptiResult error = check_driver()) return error;
  if (!handle || !callback) return CUPTI_ERROR_INVALID_PARAMETER;
  std::lock_guard lock(mutex);
  if (subscriber.listener.function || fault() == "held") return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber.listener = {callback, user_data};
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(++last_handle);
  start_callbacks();
  return CUPTI_SUCCESS;
}

// No request for several subscribers is granted.
#if CUDA_VERSION >= 13000
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* user_data,
                              CUpti_SubscriberParams*) {
  return cuptiSubscribe(handle, callback, user_data);
}
#endif

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  return change_subscriber(handle, [] { subscriber = {}; });
}

// Whoever calls it, the subscriber hears nothing more.
CUptiResult cuptiFinalize() {
  std::lock_guard lock(mutex);
  subscriber = {};
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  if (!is_domain(domain) || id == 0 || id >= kMaxIds) return CUPTI_ERROR_INVALID_PARAMETER;
  return change_subscriber(handle, [&] { subscriber.enabled.at(domain)[id] = enable != 0; });
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  if (!is_domain(domain)) return CUPTI_ERROR_INVALID_PARAMETER;
  return change_subscriber(handle, [&] { subscriber.enabled.at(domain) = all_or_none(enable); });
}

CUptiResult cuptiEnableAllDomains(uint32_t enable, CUpti_SubscriberHandle handle) {
  return change_subscriber(handle, [&] { subscriber.enabled.fill(all_or_none(enable)); });
}
