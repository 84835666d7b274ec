#include <octet/error.h>

#include <new>

#include "calls.h"

namespace octet::ortapi {
namespace {

/// Needs no memory, and is never freed.
OrtStatus out_of_memory{ORT_FAIL, "out of memory"};

OrtStatus* new_status(OrtErrorCode code, const char* prefix, const char* message) noexcept {
  try {
    return new OrtStatus{code, std::string(prefix) + message};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

OrtErrorCode code_of(const Error& error) {
  switch (error.code()) {
    case ErrorCode::Io: return ORT_NO_SUCHFILE;
    case ErrorCode::InvalidModel: return ORT_INVALID_GRAPH;
    case ErrorCode::Unsupported: return ORT_NOT_IMPLEMENTED;
    case ErrorCode::InvalidArgument: return ORT_INVALID_ARGUMENT;
    case ErrorCode::LimitExceeded:
    case ErrorCode::Cancelled: break;
  }
  return ORT_FAIL;
}

}  // namespace

OrtStatus* current_status() noexcept {
  constexpr const char* kPrefix = "octet: ";
  try {
    throw;
  } catch (const OrtStatus& status) {
    return new_status(status.code, kPrefix, status.message.c_str());
  } catch (const Error& error) {
    return new_status(code_of(error), kPrefix, error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return new_status(ORT_RUNTIME_EXCEPTION, kPrefix, error.what());
  } catch (...) {
    return new_status(ORT_RUNTIME_EXCEPTION, kPrefix, "a callback threw an exception");
  }
}

OrtStatus* not_implemented(std::string_view call) noexcept {
  return status_of([&] { refuse(ORT_NOT_IMPLEMENTED, "{} is not implemented", call); });
}

void add_statuses(OrtApi& api) {
  api.CreateStatus = [](OrtErrorCode code, const char* message) noexcept {
    return new_status(code, "", message != nullptr ? message : "");
  };
  api.GetErrorCode = [](const OrtStatus* status) noexcept {
    return status != nullptr ? status->code : ORT_OK;
  };
  api.GetErrorMessage = [](const OrtStatus* status) noexcept {
    return status != nullptr ? status->message.c_str() : "";
  };
  api.ReleaseStatus = [](OrtStatus* status) {
    if (status != &out_of_memory) delete status;
  };
}

}  // namespace octet::ortapi
