// CUPTI's version and texts, and enough of its activity API for a profiler to run. No activity is ever recorded.

#include <cupti.h>

#include "cupti/subscription.h"

using emulator::cupti::check_driver;

CUptiResult cuptiGetVersion(uint32_t* version) {
  if (!version) return CUPTI_ERROR_INVALID_PARAMETER;
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  if (!text) return CUPTI_ERROR_INVALID_PARAMETER;
  switch (result) {
#define NAME(known) \
  case known: *text = #known; return CUPTI_SUCCESS
    NAME(CUPTI_SUCCESS);
    NAME(CUPTI_ERROR_INVALID_PARAMETER);
    NAME(CUPTI_ERROR_MAX_LIMIT_REACHED);
    NAME(CUPTI_ERROR_NOT_INITIALIZED);
    NAME(CUPTI_ERROR_NOT_SUPPORTED);
    NAME(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    NAME(CUPTI_ERROR_UNKNOWN);
    default: *text = nullptr; return CUPTI_ERROR_INVALID_PARAMETER;
  }
}

// Only a profiler asks, to label activity records.
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t, const char** name) {
  if (name) *name = nullptr;
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind) { return check_driver(); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind) { return check_driver(); }
CUptiResult cuptiActivityFlushAll(uint32_t) { return check_driver(); }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t*, void*) { return check_driver(); }
CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t) { return check_driver(); }
CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t*) { return check_driver(); }
CUptiResult cuptiActivityGetNextRecord(uint8_t*, size_t, CUpti_Activity**) { return CUPTI_ERROR_MAX_LIMIT_REACHED; }

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc, CUpti_BuffersCallbackCompleteFunc) {
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  *dropped = 0;
  return CUPTI_SUCCESS;
}

// Older headers lack these.
extern "C" {
CUptiResult cuptiActivityRegisterTimestampCallback(uint64_t (*)()) { return check_driver(); }
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId, uint8_t) { return check_driver(); }
CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId, uint8_t) { return check_driver(); }
CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t) { return check_driver(); }
}
