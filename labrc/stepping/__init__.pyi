from .members import LONGEST_READING as LONGEST_READING
from .members import Member as Member
from .members import Reading as Reading
from .members import channels_of as channels_of
from .members import level_when_off as level_when_off
from .timing import ran_long as ran_long
