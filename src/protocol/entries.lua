
-- Reads and writes the value of a lock's key: "redlatch1", then a line for each entry:
--
--   <state> <id, 32 digits> <deadline, ms, 13 digits> <stamp, us> <mode> <host> <pid> <label>
--
-- The stamp is a holder's token or a waiter's ticket. The last four fields are its claim.
-- An entry counts until its deadline, and the key expires with the latest one.
--
-- An entry is kept as its line, newline first, and read by offset: patterns cost ten times more.

local call, byte = redis.call, string.byte
local MARK = 'redlatch1'
local HOLD, REVOKED, WAIT, DONE = byte('hrwd', 1, 4)
local WHOLE = 2 ^ 32

if not now then
  local time = call('TIME')
  micros = time[1] * 1000000 + time[2]
  now = (micros - micros % 1000) / 1000
end

-- Where the id of an entry begins. Every state but "revoked" has four letters.
local function id_offset(line)
  return byte(line, 2) == REVOKED and 10 or 7
end

local function deadline_of(line)
  local at = id_offset(line) + 33
  return tonumber(sub(line, at, at + 12))
end

local function stamp_and_claim(line)
  local at = id_offset(line) + 47
  local space = find(line, ' ', at, true)
  return sub(line, at, space - 1) + 0, sub(line, space + 1)
end

-- Every mode is a weight against a capacity. Also says whether it is a semaphore's.
local function demand(claim, at)
  local first = byte(claim, at)
  if first == 101 then return WHOLE, WHOLE, false end -- exclusive
  if first == 115 then return 1, WHOLE, false end -- shared
  local slash = find(claim, '/', at, true) -- permits:<count>/<limit>
  return sub(claim, at + 8, slash - 1) + 0, sub(claim, slash + 1, find(claim, ' ', slash, true)) + 0, true
end

local function demand_of(line)
  return demand(line, find(line, ' ', id_offset(line) + 47, true) + 1)
end

local function new_entry(state, id, deadline, stamp, claim)
  return '\n' .. state .. ' ' .. id .. format(' %013d %016d ', deadline, stamp) .. claim
end

local function position(lines, id)
  for i = 1, #lines do
    local at = find(lines[i], id, 7, true)
    if at and at == id_offset(lines[i]) then return i end
  end
end

-- Leaves out the entries that have lapsed. Returns nil for a value in any other format.
local function parse(value)
  if sub(value, 1, #MARK + 1) ~= MARK .. '\n' then return nil end
  local holders, waiters, done, at = {}, {}, nil, #MARK + 1
  while at do
    local following = find(value, '\n', at + 1, true)
    local line = sub(value, at, (following or 0) - 1)
    local state, deadline = byte(line, 2), deadline_of(line)
    if not deadline then return nil end
    if deadline > now then
      if state == WAIT then waiters[#waiters + 1] = line
      elseif state == HOLD or state == REVOKED then holders[#holders + 1] = line
      elseif state == DONE then done = line
      else return nil end
    end
    at = following
  end
  return { holders = holders, waiters = waiters, done = done }
end

-- A key that someone else wrote has no entries, and `foreign` set to its value or to true.
local function load(key)
  local value = try('GET', key)
  if value and value.err then
    if not find(value.err, 'WRONGTYPE', 1, true) then error(value) end
    value = true
  end
  return type(value) == 'string' and parse(value) or { holders = {}, waiters = {}, foreign = value }
end

-- The weight of the holders. Whoever changes them keeps `lock.held` right, or clears it.
local function held(lock)
  if not lock.held then
    local sum = 0
    for i = 1, #lock.holders do sum = sum + demand_of(lock.holders[i]) end
    lock.held = sum
  end
  return lock.held
end

local function serialize(lock)
  return MARK .. table.concat(lock.holders) .. table.concat(lock.waiters) .. (lock.done or '')
end

local function latest_deadline(lines, latest)
  for i = 1, #lines do
    local deadline = deadline_of(lines[i])
    if deadline > latest then latest = deadline end
  end
  return latest
end

-- A full server runs a script only if its first write cannot take memory. Changes that must work
-- there are `vital`, and begin with such a write.
local function save(key, lock)
  local latest = lock.done and deadline_of(lock.done) or 0
  latest = latest_deadline(lock.holders, latest_deadline(lock.waiters, latest))
  if latest == 0 then return call('DEL', key) end
  if lock.vital then call('PEXPIRE', key, format('%d', latest - now + 1000)) end
  call('SET', key, serialize(lock), 'PXAT', format('%d', latest))
end
