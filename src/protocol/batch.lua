
-- Runs the calls that common.lua did not serve: it leaves those in `missed`, and `index` just past
-- the last call. One name's error is only that name's reply.

local replies, locks, keys = {}, {}, {}

local function run(key, at)
  if not locks[key] then locks[key], keys[#keys + 1] = load(key), key end
  local verb, id = ARGV[at], ARGV[at + 1]
  if verb == 'free' then return verbs.free(locks[key], id) end
  return verbs[verb](locks[key], id, ARGV[at + 2] + 0, ARGV[at + 3], ARGV[at + 4], key)
end

-- Tells the waiters that can now enter. The user may have no right to publish.
local function hint(key, lock)
  local load, room = lock.waiters[1] and held(lock), WHOLE
  for _, waiter in ipairs(lock.waiters) do
    local weight, capacity = demand(claim_of(waiter))
    load, room = load + weight, math.min(room, capacity)
    if load > room then return end
    try('PUBLISH', 'redlatch:' .. sub(waiter, 7, 22), key)
  end
end

local function as_error(cause)
  return type(cause) == 'table' and cause or { err = cause }
end

-- The grants of common.lua then have tokens that are too low, and are made again.
if clock_is_behind then call('SET', KEYS[#KEYS], last_token) end

local calls, offsets = index - 1, {}
at = 1
for i = 1, calls do
  local key, verb = KEYS[i], ARGV[at]
  if missed and missed[i] then
    offsets[i] = at
  elseif clock_is_behind and verb == 'lock' then
    if not locks[key] then keys[#keys + 1] = key end
    offsets[i], locks[key] = at, { holders = {}, waiters = {}, changed = true }
  end
  replies[i], at = verb == 'free' and 1 or micros, at + (verb == 'free' and 2 or 5)
end

for i = 1, calls do
  if offsets[i] then
    local ok, reply = pcall(run, KEYS[i], offsets[i])
    replies[i] = ok and reply or as_error(reply)
  end
end

for _, key in ipairs(keys) do
  local lock = locks[key]
  if lock.changed then
    local ok, cause = pcall(save, key, lock)
    if not ok then
      for i = 1, calls do
        if KEYS[i] == key then replies[i] = as_error(cause) end
      end
    elseif lock.freed then
      hint(key, lock)
    end
  end
end
return calls == 1 and type(replies[1]) == 'number' and replies[1] or replies
