-- For wrk: post each line of a file once, then print the figures as JSON.
local next_body

function init(arguments)
  next_body = io.lines(arguments[1])
end

function request()
  local body = next_body and next_body()
  if not body then  -- a repeat would be answered from memory, so stop
    next_body, body = nil, ""
    wrk.thread:stop()
  end
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"p50": %d, "p99": %d, "max": %d, "requests": %d, "microseconds": %d, "errors": %d}',
    latency:percentile(50), latency:percentile(99), latency.max,
    summary.requests, summary.duration,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
