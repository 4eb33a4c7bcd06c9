-- The script is common.lua, entries.lua, verbs.lua and batch.lua, joined. It runs a batch of calls:
--
--   KEYS  one key per call, then the token counter if any call needs it
--   ARGV  "free" id | verb id milliseconds claim options, for each call
--
-- Every call is safe to repeat and to reorder. The reply is an array of one reply per call, or
-- one integer that answers them all.
--
-- This part takes a free name and frees an only holder. It makes no table and no function, and
-- returns before the rest is defined: on an idle server the time goes by code run, not by data.

local KEYS, ARGV, try = KEYS, ARGV, redis.pcall
local format, find, sub = string.format, string.find, string.sub

local micros, now, stamp, span, deadline, missed, granted
local index, at = 1, 1
while ARGV[at] do
  local verb, served = ARGV[at], false
  if verb == 'free' then
    local value = try('GET', KEYS[index])
    served = value and not value.err and sub(value, 1, 47) == 'redlatch1\nhold ' .. ARGV[at + 1]
      and not find(value, '\n', 48, true) and try('DEL', KEYS[index]) == 1
    at = at + 2
  else
    if not now then
      local time = redis.call('TIME')
      micros = time[1] * 1000000 + time[2]
      now, stamp = (micros - micros % 1000) / 1000, format('%016d', micros)
    end
    if verb == 'lock' then
      if ARGV[at + 2] ~= span then
        span = ARGV[at + 2]
        deadline = format('%013d', now + span)
      end
      local written = try('SET', KEYS[index], 'redlatch1\nhold ' .. ARGV[at + 1] .. ' ' .. deadline
        .. ' ' .. stamp .. ' ' .. ARGV[at + 3], 'PXAT', deadline, 'NX')
      served = written and written.ok
      granted = granted or served
    end
    at = at + 5
  end
  if not served then
    missed = missed or {}
    missed[index] = true
  end
  index = index + 1
end

-- A token is the clock, which carries it over a loss of data, unless the counter is ahead, which
-- carries it over a step back of the clock. The grants above are of different names, so they
-- share one, and they took it to be the clock so that only grants touch the counter.
local last_token = granted and redis.call('SET', KEYS[#KEYS], stamp, 'GET')
local clock_is_behind = last_token and last_token + 0 >= micros
if not missed and not clock_is_behind then return granted and micros or 1 end
