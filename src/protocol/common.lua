-- The script is common.lua, entries.lua and verbs.lua, joined. It runs a batch of calls:
--
--   KEYS  one key per call, then the token counter if any call needs it
--   ARGV  "free" id | verb id milliseconds claim options, for each call
--
-- and returns one reply per call. Every call is safe to repeat and to reorder.
--
-- This part serves the common case, a free name or its only holder, and returns before the rest
-- is even defined.

local call, try = redis.call, redis.pcall
local format, find, sub = string.format, string.find, string.sub
local SOLE_HOLDER = 'redlatch1\nhold '

local micros, now
local function read_clock()
  local time = call('TIME')
  micros = time[1] * 1000000 + time[2]
  now = math.floor(micros / 1000)
end

-- The clock carries tokens over a loss of data, and the counter over a step back of the clock.
local function next_token()
  local counter = KEYS[#KEYS]
  local last = tonumber(call('SET', counter, format('%d', micros), 'GET'))
  if not last or last < micros then return micros end
  call('SET', counter, format('%d', last + 1))
  return last + 1
end

-- `granted` and `remaining` are flat lists of a call's index in KEYS and its offset in ARGV.
local replies, granted, remaining = {}, {}, {}
local span, deadline, times

local function write_sole_holder(index, at, token, ...)
  if ARGV[at + 2] ~= span then
    span = ARGV[at + 2]
    deadline = format('%d', now + span)
    times = format(' %s %d ', deadline, token)
  end
  return try('SET', KEYS[index], SOLE_HOLDER .. ARGV[at + 1] .. times .. ARGV[at + 3],
    'PXAT', deadline, ...)
end

local index, at = 1, 1
while ARGV[at] do
  local verb, reply = ARGV[at], false
  if verb == 'free' then
    local value = try('GET', KEYS[index])
    if type(value) == 'string' and sub(value, 1, 47) == SOLE_HOLDER .. ARGV[at + 1]
      and not find(value, '\n', 48, true) then
      reply = try('DEL', KEYS[index])
    end
  elseif verb == 'lock' then
    if not now then read_clock() end
    local written = write_sole_holder(index, at, micros, 'NX')
    if written and written.ok then
      reply = micros
      granted[#granted + 1], granted[#granted + 2] = index, at
    end
  end
  if not reply then remaining[#remaining + 1], remaining[#remaining + 2] = index, at end
  replies[index] = reply
  index, at = index + 1, at + (verb == 'free' and 2 or 5)
end

-- Those grants are of different names, so one token serves them all. It is the clock, which they
-- assumed so that only grants touch the counter, unless the counter is ahead.
if granted[1] then
  local token = next_token()
  if token ~= micros then
    span = nil
    for i = 1, #granted, 2 do
      write_sole_holder(granted[i], granted[i + 1], token)
      replies[granted[i]] = token
    end
  end
end
if not remaining[1] then return replies end
if not now then read_clock() end
