#pragma once

// The whole public API.

#include <octet/compare.h>
#include <octet/error.h>
#include <octet/isa.h>
#include <octet/limits.h>
#include <octet/model_info.h>
#include <octet/observer.h>
#include <octet/quantize.h>
#include <octet/samples.h>
#include <octet/session.h>
#include <octet/shape.h>
#include <octet/system.h>
#include <octet/tensor.h>
#include <octet/trace.h>
#include <octet/vision.h>
