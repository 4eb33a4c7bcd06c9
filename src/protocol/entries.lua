
-- Reads and writes the value of a lock's key: "redlatch1", then a line for each entry:
--
--   <state> <id> <deadline, ms> <stamp, us> <mode> <host> <pid> <label>
--
-- The stamp is a holder's token or a waiter's ticket. The last four fields are its claim.
-- An entry counts until its deadline, and the key expires with the latest one.

local MARK = 'redlatch1'
local MAX_HOLDERS = 1000
local WHOLE = 2 ^ 32

-- Every mode is a weight against a capacity.
local modes = setmetatable({
  exclusive = { weight = WHOLE, capacity = WHOLE, permits = false },
  shared = { weight = 1, capacity = WHOLE, permits = false },
}, { __index = function(known, text)
  local count, limit = string.match(text, '^permits:(%d+)/(%d+)$')
  known[text] = count and { weight = tonumber(count), capacity = tonumber(limit), permits = true }
  return rawget(known, text)
end })

local function mode_of(claim)
  return modes[string.match(claim, '^%S+')]
end

local function new_entry(state, id, deadline, stamp, claim)
  local line = format('\n%s %s %d %d ', state, id, deadline, stamp) .. claim
  return { line = line, state = state, id = id, deadline = deadline, stamp = stamp,
    mode = mode_of(claim) }
end

local function claim_of(entry)
  return string.match(entry.line, '^\n%S+ %S+ %S+ %S+ (.*)')
end

-- Returns nil for a value that is not wholly in this format.
local function parse(value)
  if sub(value, 1, #MARK) ~= MARK then return nil end
  local lock, length = { holders = {}, waiters = {} }, #MARK
  for line, state, id, deadline, stamp, mode in
    string.gmatch(value, '(\n(%l+) (%x+) (%d+) (%d+) (%S+)[^\n]*)') do
    length, deadline, mode = length + #line, tonumber(deadline), modes[mode]
    if not mode then return nil end
    if deadline > now then
      local entry = { line = line, state = state, id = id, deadline = deadline,
        stamp = tonumber(stamp), mode = mode }
      if state == 'wait' then lock.waiters[#lock.waiters + 1] = entry
      elseif state == 'done' then lock.done = entry
      else lock.holders[#lock.holders + 1] = entry end
    end
  end
  return length == #value and length > #MARK and lock or nil
end

-- A key that someone else wrote has no entries, and `foreign` set to its value or to true.
local function load(key)
  local value = try('GET', key)
  if type(value) == 'table' and not find(value.err, 'WRONGTYPE', 1, true) then error(value) end
  local lock = type(value) == 'string' and parse(value)
    or { holders = {}, waiters = {}, foreign = value and (type(value) == 'table' or value) }
  lock.key = key
  return lock
end

local function serialize(lock)
  local lines, latest = { MARK }, 0
  for _, entries in ipairs({ lock.holders, lock.waiters, { lock.done } }) do
    for i = 1, #entries do
      local entry = entries[i]
      lines[#lines + 1] = entry.line
      if entry.deadline > latest then latest = entry.deadline end
    end
  end
  return table.concat(lines), latest
end

-- A full server runs a script only if its first write cannot take memory. Changes that must work
-- there are `vital`, and begin with such a write.
local function save(lock, vital)
  local value, latest = serialize(lock)
  if latest == 0 then return call('DEL', lock.key) end
  if vital then call('PEXPIRE', lock.key, format('%d', latest - now + 1000)) end
  call('SET', lock.key, value, 'PXAT', format('%d', latest))
end

local function position(entries, id)
  for i = 1, #entries do
    if entries[i].id == id then return i, entries[i] end
  end
end

-- Adds up the weights of the first `count` entries, and finds their earliest deadline.
local function survey(entries, count)
  local weight, earliest = 0, math.huge
  for i = 1, count do
    local entry = entries[i]
    weight = weight + entry.mode.weight
    if entry.deadline < earliest then earliest = entry.deadline end
  end
  return weight, earliest
end
