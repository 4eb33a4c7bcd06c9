
-- Reads and writes the value of a lock's key: "redlatch1", then a line for each entry:
--
--   <state> <id> <deadline> <stamp> <mode> <host> <pid> <label>
--
-- The id has 32 digits, the deadline (ms) 13, and the stamp (us) 16. The stamp is a holder's
-- token or a waiter's ticket. The last four fields are its claim.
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

-- By line, for every line that was parsed or made.
local deadlines = {}

local function new_entry(state, id, deadline, stamp, claim)
  local line = '\n' .. state .. ' ' .. id .. format(' %013d %016d ', deadline, stamp) .. claim
  deadlines[line] = deadline
  return line
end

local function stamp_of(line)
  local at = id_offset(line) + 47
  return sub(line, at, at + 15) + 0
end

local function claim_of(line)
  return sub(line, id_offset(line) + 64)
end

-- Every mode is a weight against a capacity. Also says whether it is a semaphore's.
local function demand(claim)
  local first = byte(claim)
  if first == 101 then return WHOLE, WHOLE, false end -- exclusive
  if first == 115 then return 1, WHOLE, false end -- shared
  local count, limit = string.match(claim, '^permits:(%d+)/(%d+)')
  return count + 0, limit + 0, true
end

-- The newest entries are the likeliest to be asked for.
local function position(lines, id)
  for i = #lines, 1, -1 do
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
    local state = byte(line, 2)
    local digits = state == REVOKED and sub(line, 43, 55) or sub(line, 40, 52)
    local deadline = #line > 70 and tonumber(digits)
    if not deadline then return nil end
    if deadline > now then
      deadlines[line] = deadline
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
    local holders, sum, last_claim, weight = lock.holders, 0, nil, nil
    for i = 1, #holders do
      local claim = claim_of(holders[i])
      if claim ~= last_claim then last_claim, weight = claim, demand(claim) end
      sum = sum + weight
    end
    lock.held = sum
  end
  return lock.held
end

local function serialize(lock)
  return MARK .. table.concat(lock.holders) .. table.concat(lock.waiters) .. (lock.done or '')
end

local function latest_deadline(lines, latest)
  for i = 1, #lines do
    local deadline = deadlines[lines[i]]
    if deadline > latest then latest = deadline end
  end
  return latest
end

-- A full server runs a script only if its first write cannot take memory. Changes that must work
-- there are `vital`, and begin with such a write.
local function save(key, lock)
  local latest = deadlines[lock.done] or 0
  latest = latest_deadline(lock.holders, latest_deadline(lock.waiters, latest))
  if latest == 0 then return call('DEL', key) end
  if lock.vital then call('PEXPIRE', key, format('%d', latest - now + 1000)) end
  call('SET', key, serialize(lock), 'PXAT', format('%d', latest))
end
